#include "ridgeline/rows.h"

#include <algorithm>
#include <cmath>

#include "ops/rows/kernels.h"
#include "ops/rows/lowering.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"
#include "runtime/elements.h"
#include "runtime/text.h"

namespace ridgeline {
namespace {

using ops::Argument;
using ops::rows::is_elementwise;
using ops::rows::op_name;
using rowwise::Op;

template <class... Parts>
[[noreturn]] void refuse(Op op, const Parts&... parts) {
  fail<InvalidArgument>(op_name(op), ": ", parts...);
}

const TensorView* pointer_to(const std::optional<TensorView>& view) { return view ? &*view : nullptr; }

// Checks the tensor that gives the op its shape and dtype, and that the others match it.
void check_alike(Op op, const Argument& model, std::initializer_list<Argument> others) {
  const TensorView& view = *model.view;
  if (!is_half_or_fp32(view.dtype())) refuse(op, model.name, " is ", view.dtype(), "; it must be fp16, bf16 or fp32");
  if (view.rank() == 0 && !is_elementwise(op)) refuse(op, model.name, " has no dimensions; it needs at least one");
  for (const Argument& other : others) {
    if (other.view == nullptr) continue;
    if (other.view->shape() != view.shape()) {
      refuse(op, model.name, " is ", view.shape(), " but ", other.name, " is ", other.view->shape(),
             "; they must have the same shape");
    }
    if (other.view->dtype() != view.dtype()) {
      refuse(op, model.name, " is ", view.dtype(), " but ", other.name, " is ", other.view->dtype(),
             "; they must have the same dtype");
    }
  }
}

void check_constants(Op op, const TensorView& x, const TensorView& weight, float eps, float weight_offset) {
  if (weight.shape() != Dims{x.shape()[-1]}) {
    refuse(op, "x is ", x.shape(), " but weight is ", weight.shape(), "; weight must be ", Dims{x.shape()[-1]});
  }
  if (weight.dtype() != x.dtype() && weight.dtype() != DType::fp32) {
    refuse(op, "x is ", x.dtype(), " but weight is ", weight.dtype(), "; weight must be fp32 or have x's dtype");
  }
  if (!std::isfinite(eps) || eps < 0) refuse(op, "eps is ", eps, "; it must be finite and not negative");
  if (!std::isfinite(weight_offset)) refuse(op, "weight_offset is ", weight_offset, "; it must be finite");
}

void run(Op op, const Context& context, std::initializer_list<Argument> outputs, std::initializer_list<Argument> inputs,
         const ops::rows::Operands& operands) {
  const Call call{context, gpu::supported_facts_of(context)};
  ops::check_memory(op_name(op), context.device, outputs, inputs);
  const auto has_elements = [](const Argument& output) { return output.view && output.view->element_count() > 0; };
  if (std::ranges::none_of(outputs, has_elements)) return;

  ops::rows::Problem problem = ops::rows::lower(op, operands);
  if (context.batch_invariant && context.device.kind == Device::Kind::cuda) ops::rows::make_invariant(problem);
  const auto& kernel = choose_kernel(op_name(op), ops::rows::kernels(op, context.batch_invariant), problem, call);
  const gpu::DeviceGuard guard(context.device);
  run_kernel(kernel, problem, call);
}

void run_gate(Op op, const Context& context, const TensorView& out, const TensorView& gate, const TensorView& up,
              bool approximate) {
  check_alike(op, {"gate", gate}, {{"up", up}, {"out", out}});
  run(op, context, {{"out", out}}, {{"gate", gate}, {"up", up}},
      {.by_role = {&gate, &out, &up}, .options = {.approximate = approximate}});
}

void run_gate_backward(Op op, const Context& context, const TensorView& dgate, const TensorView& dup,
                       const TensorView& dy, const TensorView& gate, const TensorView& up, bool approximate) {
  check_alike(op, {"gate", gate}, {{"up", up}, {"dy", dy}, {"dgate", dgate}, {"dup", dup}});
  run(op, context, {{"dgate", dgate}, {"dup", dup}}, {{"dy", dy}, {"gate", gate}, {"up", up}},
      {.by_role = {&gate, &dgate, &up, &dup, &dy}, .options = {.approximate = approximate}});
}

void run_rope(Op op, const Context& context, const Argument& out, const Argument& in, const TensorView& cos,
              const TensorView& sin, const RopeOptions& options) {
  check_alike(op, in, {out});
  const TensorView& x = *in.view;
  Dims shape = x.shape();
  const std::int64_t dim = shape[-1];
  if (dim % 2 != 0) refuse(op, in.name, " is ", shape, "; its last dimension must be even");
  const std::int64_t angles = shape[-1] = cos.rank() == 0 ? dim : cos.shape()[-1];
  if (cos.shape() != shape || cos.dtype() != x.dtype()) {
    refuse(op, in.name, " is ", x.dtype(), ' ', x.shape(), " but cos is ", cos.dtype(), ' ', cos.shape(),
           "; they may differ only in their last dimension");
  }
  check_alike(op, {"cos", cos}, {{"sin", sin}});
  const std::int64_t turned = options.rotary_dim.value_or(2 * angles <= dim ? 2 * angles : angles);
  if (turned > dim || turned % 2 != 0 || (turned != angles && turned != 2 * angles)) {
    refuse(op, in.name, " has ", dim, " columns, of which ", turned, " are to be turned, and cos has ", angles,
           "; turn an even number of them, with a column of cos for each one or for each pair");
  }

  shape[-1] = dim / 2;
  const TensorView pairs{x.data(), x.dtype(), shape, x.strides()};
  run(op, context, {out}, {in, {"cos", cos}, {"sin", sin}},
      {.by_role = {&pairs, out.view, &cos, nullptr, &sin},
       .options = {.turned = turned / 2, .own_angles = turned == angles, .interleaved = options.interleaved}});
}

void run_norm(Op op, const Context& context, const TensorView& out, const TensorView& x, const TensorView& weight,
              const std::optional<TensorView>& bias, const RmsNormOptions& options) {
  const auto& [eps, residual, sum, weight_offset] = options;
  check_alike(op, {"x", x}, {{"residual", residual}, {"out", out}, {"sum", sum}});
  check_constants(op, x, weight, eps, weight_offset);
  check_alike(op, {"weight", weight}, {{"bias", bias}});
  // Each thread reads an element for the last time before it writes it.
  const auto apart = out.data() == x.data() && out.strides() == x.strides() ? std::nullopt : std::optional(x);
  run(op, context, {{"out", out}, {"sum", sum}},
      {{"x", apart}, {"weight", weight}, {"bias", bias}, {"residual", residual}},
      {.by_role = {&x, &out, pointer_to(residual), pointer_to(sum)},
       .weight = &weight,
       .bias = pointer_to(bias),
       .options = {.eps = eps, .weight_offset = weight_offset}});
}

void run_norm_backward(Op op, const Context& context, const TensorView& dx, const std::optional<TensorView>& dweight,
                       const std::optional<TensorView>& dbias, const TensorView& dy, const TensorView& x,
                       const TensorView& weight, const RmsNormBackwardOptions& options) {
  const auto& [eps, residual, dsum, weight_offset] = options;
  check_alike(op, {"x", x}, {{"residual", residual}, {"dy", dy}, {"dsum", dsum}, {"dx", dx}});
  check_constants(op, x, weight, eps, weight_offset);
  check_alike(op, {"weight", weight}, {{"dweight", dweight}, {"dbias", dbias}});
  run(op, context, {{"dx", dx}, {"dweight", dweight}, {"dbias", dbias}},
      {{"dy", dy}, {"x", x}, {"weight", weight}, {"residual", residual}, {"dsum", dsum}},
      {.by_role = {&x, &dx, pointer_to(residual), pointer_to(dsum), &dy},
       .weight = &weight,
       .dweight = pointer_to(dweight),
       .dbias = pointer_to(dbias),
       .options = {.eps = eps, .weight_offset = weight_offset}});
}

}  // namespace

void add(const Context& context, const TensorView& out, const TensorView& x, const TensorView& y) {
  check_alike(Op::add, {"x", x}, {{"y", y}, {"out", out}});
  run(Op::add, context, {{"out", out}}, {{"x", x}, {"y", y}}, {.by_role = {&x, &out, &y}});
}

// Each thread reads an element for the last time before it writes it.
void ops::rows::add_to(const Context& context, const TensorView& out, const TensorView& y) {
  check_alike(Op::add, {"out", out}, {{"y", y}});
  run(Op::add, context, {{"out", out}}, {{"y", y}}, {.by_role = {&out, &out, &y}});
}

void swiglu(const Context& context, const TensorView& out, const TensorView& gate, const TensorView& up) {
  run_gate(Op::swiglu, context, out, gate, up, false);
}

void swiglu_backward(const Context& context, const TensorView& dgate, const TensorView& dup, const TensorView& dy,
                     const TensorView& gate, const TensorView& up) {
  run_gate_backward(Op::swiglu_backward, context, dgate, dup, dy, gate, up, false);
}

void geglu(const Context& context, const TensorView& out, const TensorView& gate, const TensorView& up,
           const GegluOptions& options) {
  run_gate(Op::geglu, context, out, gate, up, options.approximate);
}

void geglu_backward(const Context& context, const TensorView& dgate, const TensorView& dup, const TensorView& dy,
                    const TensorView& gate, const TensorView& up, const GegluOptions& options) {
  run_gate_backward(Op::geglu_backward, context, dgate, dup, dy, gate, up, options.approximate);
}

void rope(const Context& context, const TensorView& out, const TensorView& x, const TensorView& cos,
          const TensorView& sin, const RopeOptions& options) {
  run_rope(Op::rope, context, {"out", out}, {"x", x}, cos, sin, options);
}

void rope_backward(const Context& context, const TensorView& dx, const TensorView& dy, const TensorView& cos,
                   const TensorView& sin, const RopeOptions& options) {
  run_rope(Op::rope_backward, context, {"dx", dx}, {"dy", dy}, cos, sin, options);
}

void row_sum(const Context& context, const TensorView& out, const TensorView& x) {
  constexpr Op kOp = Op::row_sum;
  check_alike(kOp, {"x", x}, {});
  const Dims leading(std::span(x.shape().begin(), x.shape().end() - 1));
  if (out.shape() != leading) refuse(kOp, "x is ", x.shape(), " but out is ", out.shape(), "; out must be ", leading);
  if (out.dtype() != DType::fp32) refuse(kOp, "out is ", out.dtype(), "; it must be fp32");
  run(kOp, context, {{"out", out}}, {{"x", x}}, {.by_role = {&x, &out}});
}

void softmax(const Context& context, const TensorView& out, const TensorView& x) {
  check_alike(Op::softmax, {"x", x}, {{"out", out}});
  run(Op::softmax, context, {{"out", out}}, {{"x", x}}, {.by_role = {&x, &out}});
}

void softmax_backward(const Context& context, const TensorView& dx, const TensorView& dy, const TensorView& y) {
  constexpr Op kOp = Op::softmax_backward;
  check_alike(kOp, {"y", y}, {{"dy", dy}, {"dx", dx}});
  run(kOp, context, {{"dx", dx}}, {{"dy", dy}, {"y", y}}, {.by_role = {&y, &dx, nullptr, nullptr, &dy}});
}

void rms_norm(const Context& context, const TensorView& out, const TensorView& x, const TensorView& weight,
              const RmsNormOptions& options) {
  run_norm(Op::rms_norm, context, out, x, weight, {}, options);
}

void rms_norm_backward(const Context& context, const TensorView& dx, const std::optional<TensorView>& dweight,
                       const TensorView& dy, const TensorView& x, const TensorView& weight,
                       const RmsNormBackwardOptions& options) {
  run_norm_backward(Op::rms_norm_backward, context, dx, dweight, {}, dy, x, weight, options);
}

void layer_norm(const Context& context, const TensorView& out, const TensorView& x, const TensorView& weight,
                const LayerNormOptions& options) {
  run_norm(Op::layer_norm, context, out, x, weight, options.bias, {options.eps, options.residual, options.sum});
}

void layer_norm_backward(const Context& context, const TensorView& dx, const std::optional<TensorView>& dweight,
                         const std::optional<TensorView>& dbias, const TensorView& dy, const TensorView& x,
                         const TensorView& weight, const LayerNormBackwardOptions& options) {
  run_norm_backward(Op::layer_norm_backward, context, dx, dweight, dbias, dy, x, weight,
                    {options.eps, options.residual, options.dsum});
}

}  // namespace ridgeline
