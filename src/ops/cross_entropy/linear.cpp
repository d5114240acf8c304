// The loss of a linear head, a chunk of tokens at a time. A chunk's logits become their own gradient, in place.
#include <algorithm>
#include <vector>

#include "ops/cross_entropy/kernels.h"
#include "ops/cross_entropy/passes.h"
#include "ops/cross_entropy/sm90/logits.h"
#include "ops/matmul/add_product.h"
#include "ridgeline/cross_entropy.h"
#include "ridgeline/matmul.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/scratch.h"
#include "runtime/elements.h"
#include "runtime/slice.h"

namespace ridgeline::ops::cross_entropy {
namespace {

constexpr const char* kOp = "linear_cross_entropy";

struct Head {
  TensorView losses;
  std::span<const LinearTerm> terms;
  TensorView target;
  const LinearCrossEntropyOptions& options;

  DType dtype() const { return terms[0].x.dtype(); }
  std::int64_t tokens() const { return terms[0].x.shape()[0]; }
  std::int64_t classes() const { return terms[0].weight.shape()[0]; }
  std::int64_t row_stride() const { return round_up(classes(), 64); }  // of the logits, in whole lines

  // Those that the GEMM's epilogue could summarise.
  int parts() const {
    const bool plain = terms.size() == 1 && options.loss.label_smoothing == 0 && !options.loss.softcap;
    return plain && is_half(dtype()) ? static_cast<int>(ceil_div(classes(), Parts::kClasses)) : 0;
  }

  bool trains_weights() const {
    return std::ranges::any_of(terms, [](const LinearTerm& term) { return term.dweight.has_value(); });
  }
  bool has_gradients() const {
    return options.dbias || trains_weights() ||
           std::ranges::any_of(terms, [](const LinearTerm& term) { return term.dx.has_value(); });
  }
};

void check_shapes(const Head& head) {
  if (head.terms.empty()) fail<InvalidArgument>(kOp, ": there are no terms");
  for (const LinearTerm& term : head.terms) {
    if (term.x.rank() != 2 || term.weight.rank() != 2 || !is_half_or_fp32(term.x.dtype())) {
      fail<InvalidArgument>(kOp, ": x is ", term.x.dtype(), ' ', term.x.shape(), " and weight ", term.weight.shape(),
                            "; they must be matrices of fp16, bf16 or fp32");
    }
    const Argument x{"x", term.x};
    const std::int64_t width = term.x.shape()[1];
    require(kOp, x, head.dtype(), {head.tokens(), width}, {"the first x", head.terms[0].x});
    require(kOp, {"weight", term.weight}, head.dtype(), {head.classes(), width}, x);
    require(kOp, {"dx", term.dx}, head.dtype(), term.x.shape(), x);
    require(kOp, {"dweight", term.dweight}, head.dtype(), term.weight.shape(), {"weight", term.weight});
  }
  const auto& [loss, bias, dbias, dlosses, allow_tf32, scratch_bytes] = head.options;
  const Argument x{"x", head.terms[0].x};
  require(kOp, {"target", head.target}, DType::int32, {head.tokens()}, x);
  require(kOp, {"losses", head.losses}, DType::fp32, {head.tokens()}, x);
  require(kOp, {"dlosses", dlosses}, DType::fp32, {head.tokens()}, x);
  const DType bias_dtype = bias && is_half_or_fp32(bias->dtype()) ? bias->dtype() : head.dtype();
  require(kOp, {"bias", bias}, bias_dtype, {head.classes()}, {"weight", head.terms[0].weight});
  if (dbias && !bias) fail<InvalidArgument>(kOp, ": there is a dbias but no bias");
  require(kOp, {"dbias", dbias}, bias_dtype, {head.classes()}, {"bias", bias});
  if (head.has_gradients() && !dlosses) fail<InvalidArgument>(kOp, ": gradients need dlosses");
  if (scratch_bytes < 0) fail<InvalidArgument>(kOp, ": scratch_bytes is ", scratch_bytes, "; it must not be negative");
  check_settings(kOp, head.classes(), loss);
}

void check_memory_of(const Head& head, Device device) {
  std::vector<Argument> outputs{{"losses", head.losses}, {"dbias", head.options.dbias}};
  std::vector<Argument> inputs{{"target", head.target}, {"bias", head.options.bias}, {"dlosses", head.options.dlosses}};
  for (const LinearTerm& term : head.terms) {
    outputs.insert(outputs.end(), {{"dx", term.dx}, {"dweight", term.dweight}});
    inputs.insert(inputs.end(), {{"x", term.x}, {"weight", term.weight}});
  }
  check_memory(kOp, device, outputs, inputs);
}

std::int64_t chunk_tokens(const Head& head) {
  constexpr std::int64_t kMostRoundings = 8;
  constexpr std::int64_t kTile = 256;
  const std::int64_t tokens = std::max<std::int64_t>(head.tokens(), 1);
  std::int64_t most =
      std::max<std::int64_t>(head.options.scratch_bytes / (head.row_stride() * size_of(head.dtype())), 1);
  if (head.trains_weights()) most = std::max(most, ceil_div(tokens, kMostRoundings));
  const std::int64_t even = ceil_div(tokens, ceil_div(tokens, std::min(most, tokens)));
  return std::min({round_up(even, kTile), most, tokens});
}

class Chunks {
 public:
  Chunks(const Head& head, const Call& call)
      : head_(head),
        call_(call),
        gemms_(call.context),
        size_(chunk_tokens(head)),
        parts_{nullptr, call.device.runs(Backend::sm90) ? head.parts() : 0},
        scratch_(call.context, {{logits_, size_ * head.row_stride() * size_of(head.dtype())},
                                {parts_.data, parts_.size_for(size_)},
                                {bias_sums_, head.options.dbias ? head.classes() : 0}}) {
    gemms_.kernel = {};
    gemms_.trace = nullptr;
  }

  // With no tokens there is one empty chunk, whose products clear the gradients.
  void run(const Kernel<Problem>& kernel) const {
    for (std::int64_t first = 0; first == 0 || first < head_.tokens(); first += size_) {
      const Tensors tensors = tensors_from(first);
      Problem problem = lower(tensors, head_.options.loss);
      problem.parts = project(tensors.logits, first);
      if (problem.tokens > 0) first == 0 ? run_kernel(kernel, problem, call_) : kernel.run(problem, call_);
      if (first == 0 && problem.parts.data != nullptr) call_.note("after sm90_logits");
      propagate(tensors.logits, first);
    }
    call_.note("(chunks of ", size_, ')');
  }

 private:
  Tensors tensors_from(std::int64_t first) const {
    const TensorView target = slice_of(head_.target, first, size_);
    const TensorView logits(logits_, head_.dtype(), {target.shape()[0], head_.classes()}, {head_.row_stride(), 1});
    Tensors tensors{.logits = logits, .target = target, .losses = slice_of(head_.losses, first, size_)};
    if (const auto& dlosses = head_.options.dlosses; dlosses && head_.has_gradients()) {
      tensors.dlosses = slice_of(*dlosses, first, size_);
      tensors.dlogits = logits;
    }
    return tensors;
  }

  Parts project(const TensorView& logits, std::int64_t first) const {
    const bool tf32 = head_.options.allow_tf32;
    const LinearTerm& base = head_.terms[0];
    const TensorView x = slice_of(base.x, first, size_);
    if (parts_.count > 0 &&
        try_logits({gemms_, call_.device}, logits, parts_, x, base.weight.transposed(), head_.options.bias))
      return parts_;
    ridgeline::matmul(gemms_, logits, x, base.weight.transposed(), {.bias = head_.options.bias, .allow_tf32 = tf32});
    for (const LinearTerm& term : head_.terms.subspan(1))
      matmul::add_product(gemms_, logits, slice_of(term.x, first, size_), term.weight.transposed(), tf32);
    return {};
  }

  void propagate(const TensorView& dlogits, std::int64_t first) const {
    const MatmulOptions options{.allow_tf32 = head_.options.allow_tf32};
    for (const LinearTerm& term : head_.terms) {
      const TensorView x = slice_of(term.x, first, size_);
      if (term.dx) ridgeline::matmul(gemms_, slice_of(*term.dx, first, size_), dlogits, term.weight, options);
      if (term.dweight && first == 0) ridgeline::matmul(gemms_, *term.dweight, dlogits.transposed(), x, options);
      if (term.dweight && first > 0)
        matmul::add_product(gemms_, *term.dweight, dlogits.transposed(), x, options.allow_tf32);
    }
    if (head_.options.dbias) add_columns(gemms_, *head_.options.dbias, bias_sums_, dlogits, first == 0);
  }

  const Head& head_;
  const Call& call_;
  Context gemms_;
  std::int64_t size_;
  Parts parts_;
  std::byte* logits_ = nullptr;
  float* bias_sums_ = nullptr;
  gpu::Scratch scratch_;
};

}  // namespace
}  // namespace ridgeline::ops::cross_entropy

void ridgeline::linear_cross_entropy(const Context& context, const TensorView& losses,
                                     std::span<const LinearTerm> terms, const TensorView& target,
                                     const LinearCrossEntropyOptions& options) {
  namespace loss = ops::cross_entropy;
  const loss::Head head{losses, terms, target, options};
  loss::check_shapes(head);
  const Call call{context, gpu::supported_facts_of(context)};
  loss::check_memory_of(head, context.device);
  const loss::Problem whole = loss::lower({terms[0].weight.transposed(), target}, options.loss);
  loss::check_targets(loss::kOp, context.device, whole);

  Context of_loss = context;
  if (context.backend == Backend::sm90) of_loss.backend = Backend::automatic;  // which only the GEMMs have
  const auto& kernel = choose_kernel(loss::kOp, loss::kernels(), whole, {of_loss, call.device});
  const gpu::DeviceGuard guard(context.device);
  loss::Chunks(head, call).run(kernel);
}
