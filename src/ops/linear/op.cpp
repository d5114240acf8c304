#include "ops/fp8/conversions.h"
#include "ops/linear/block_scales.h"
#include "ops/linear/fused.h"
#include "ops/linear/kernels.h"
#include "ops/mxfp4/format.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/scratch.h"
#include "runtime/elements.h"
#include "runtime/shapes.h"
#include "runtime/slice.h"

namespace ridgeline {
namespace ops::linear {
namespace {

std::array<TensorView, 2> parts_of(const QuantizedWeight& weight) {
  return std::visit(
      [](const auto& view) {
        const auto& [data, scales] = view;
        return std::array{data, scales};
      },
      weight);
}

Dims checked_shape(const char* op, const QuantizedWeight& weight) {
  const auto [data, scales] = parts_of(weight);
  if (std::holds_alternative<Fp8View>(weight)) {
    if (data.dtype() != DType::e4m3 || data.rank() != 2 || scales.dtype() != DType::fp32 ||
        scales.shape() != fp8::blocks_of(data.shape(), {kBlock, kBlock})) {
      fail<InvalidArgument>(op, ": the weight's values are ", data.dtype(), ' ', data.shape(), " and its scales ",
                            scales.dtype(), ' ', scales.shape(),
                            "; they must be e4m3 [N, K], and fp32 with one for each block of 128 x 128");
    }
    return data.shape();
  }
  if (data.dtype() != DType::uint8 || scales.dtype() != DType::uint8 || scales.rank() != 2 ||
      data.shape() != followed_by(scales.shape(), mxfp4::kBlockBytes)) {
    fail<InvalidArgument>(op, ": the weight's blocks are ", data.dtype(), ' ', data.shape(), " and its scales ",
                          scales.dtype(), ' ', scales.shape(), "; they must be uint8 [N, K / 32, 16] and [N, K / 32]");
  }
  return {scales.shape()[0], scales.shape()[1] * mxfp4::kBlockValues};
}

// The weight's `axis` gives out its last dimension.
void check(const char* op, const Context& context, const Argument& out, const Argument& in,
           const QuantizedWeight& weight, int axis, const std::optional<TensorView>& bias) {
  const Dims shape = checked_shape(op, weight);
  const TensorView& rows = *in.view;
  if (!is_half_or_fp32(rows.dtype()) || rows.rank() == 0 || rows.shape()[-1] != shape[1 - axis]) {
    fail<InvalidArgument>(op, ": ", in.name, " is ", rows.dtype(), ' ', rows.shape(), " and the weight ", shape,
                          "; it must be [..., ", shape[1 - axis], "] in fp16, bf16 or fp32");
  }
  require(op, out, rows.dtype(), followed_by(without_last(rows.shape(), 1), shape[axis]), in);
  if (bias && (!is_half_or_fp32(bias->dtype()) || bias->shape() != Dims{shape[0]})) {
    fail<InvalidArgument>(op, ": bias is ", bias->dtype(), ' ', bias->shape(), "; it must be [", shape[0],
                          "] in fp16, bf16 or fp32");
  }
  const auto [data, scales] = parts_of(weight);
  check_memory(op, context.device, {out}, {in, {"the weight", data}, {"its scales", scales}, {"bias", bias}});
}

void run(const char* op, const Problem& problem, const Call& call) {
  run_kernel(choose_kernel(op, kernels(call.context.batch_invariant), problem, call), problem, call);
}

// Tokens in scratch, as quantize_fp8 leaves them.
class RoundedTokens {
 public:
  RoundedTokens(const Context& context, const Dims& shape)
      : shape_(shape),
        blocks_(fp8::blocks_of(shape, {})),
        scratch_(context, {{values_, shape[0] * shape[1]}, {scales_, blocks_[0] * blocks_[1]}}) {}

  Fp8View view() const { return {{values_, DType::e4m3, shape_}, {scales_, DType::fp32, blocks_, {1, shape_[0]}}}; }

 private:
  Dims shape_;
  Dims blocks_;
  std::byte* values_ = nullptr;
  float* scales_ = nullptr;
  gpu::Scratch scratch_;
};

void run_on(const Fp8View& rounded, const Problem& wide, const Call& call) {
  run("linear", {wide.out, rounded.values, rounded.scales, wide.weight, wide.epilogue}, call);
}

bool may_round(const TensorView& x, const Call& call) {
  constexpr int kMostUnrounded = 32;  // tokens, past which widening the weight sets the pace
  const int capability = call.device.compute_capability;
  return is_half(x.dtype()) && x.shape()[0] > kMostUnrounded && !call.context.batch_invariant &&
         (capability == 89 || capability == 90 || capability >= 120);
}

// Whether fp8 tensor cores would take x once it is rounded, and be the faster for it.
bool gains_by_rounding(const Problem& problem, const Call& call) {
  if (problem.fp8() == nullptr || !may_round(problem.x, call)) return false;
  const auto& kernel = kernels(/*batch_invariant=*/true)[call.device.compute_capability == 90 ? 0 : 1];
  // Scratch is at least as aligned as the weight, whose address stands for it here.
  const TensorView rounded(problem.fp8()->values.data(), DType::e4m3, problem.x.shape());
  return permits(call.context, kernel.id) && problem.k() > 0 &&
         !kernel.why_not({problem.out, rounded, problem.fp8()->scales, problem.weight, problem.epilogue}, call.device);
}

void run_rounded(const Problem& problem, const Call& call) {
  const RoundedTokens tokens(call.context, problem.x.shape());
  fp8::quantize(call.context, tokens.view(), problem.x, {});
  run_on(tokens.view(), problem, call);
}

}  // namespace

bool try_rounding_norm(const Context& context, const TensorView& out, const Fp8View& rounded, const TensorView& x,
                       const TensorView& weight, float eps, float weight_offset) {
  const Call call{context, gpu::supported_facts_of(context)};
  const std::optional<TensorView> rows = as_rows(x);
  if (!rows || x.element_count() == 0 || context.backend != Backend::automatic || !may_round(*rows, call)) return false;
  const gpu::DeviceGuard guard(context.device);
  return fp8::try_quantize_normed(call, rounded, as_rows(out).value(), *rows, weight, eps, weight_offset);
}

void linear_of_rounded(const Context& context, const TensorView& out, const TensorView& x, const Fp8View& rounded,
                       const Fp8View& weight, const std::optional<TensorView>& bias) {
  const Call call{context, gpu::supported_facts_of(context)};
  check("linear", context, {"out", out}, {"x", x}, weight, 0, bias);
  const std::optional<TensorView> rows = as_rows(x);
  if (rows && out.element_count() > 0 && rows->shape() == rounded.values.shape()) {
    const Problem problem{as_rows(out).value(), *rows, std::nullopt, weight, {.bias = bias}};
    const gpu::DeviceGuard guard(context.device);
    if (gains_by_rounding(problem, call)) return run_on(rounded, problem, call);
  }
  ridgeline::linear(context, out, x, weight, {.bias = bias});
}

bool try_mlp(const Context& context, const TensorView& out, const TensorView& x, const std::optional<Fp8View>& rounded,
             const MlpWeights& weights) {
  const Call call{context, gpu::supported_facts_of(context)};
  const std::optional<TensorView> rows = as_rows(x);
  const Dims wide = checked_shape("linear", weights.gate);
  if (!rows || !is_half(x.dtype()) || wide[0] == 0 || wide[1] != x.shape()[-1] ||
      checked_shape("linear", weights.up) != wide || checked_shape("linear", weights.down) != Dims{wide[1], wide[0]})
    return false;
  const Dims shape{rows->shape()[0], wide[0]};
  const auto layers = [&](void* gate, void* up) {
    return std::array{Problem{{gate, x.dtype(), shape}, *rows, std::nullopt, weights.gate, {}},
                      Problem{{up, x.dtype(), shape}, *rows, std::nullopt, weights.up, {}},
                      Problem{as_rows(out).value(), {gate, x.dtype(), shape}, std::nullopt, weights.down, {}}};
  };
  const auto gains = [&](const Problem& problem) { return gains_by_rounding(problem, call); };
  if (out.element_count() == 0 || !std::ranges::all_of(layers(out.data(), out.data()), gains)) return false;

  const gpu::DeviceGuard guard(context.device);
  std::uint16_t* gate = nullptr;
  std::uint16_t* up = nullptr;
  const gpu::Scratch scratch(context, {{gate, shape[0] * shape[1]}, {up, shape[0] * shape[1]}});
  const auto [first, second, last] = layers(gate, up);
  const bool is_rounded = rounded && rounded->values.shape() == rows->shape();
  const RoundedTokens own(context, is_rounded ? Dims{0, 0} : rows->shape());
  const RoundedTokens hidden(context, shape);
  const Fp8View tokens = is_rounded ? *rounded : own.view();
  if (!is_rounded) fp8::quantize(context, tokens, *rows, {});
  run_on(tokens, first, call);
  run_on(tokens, second, call);
  fp8::quantize_gated(context, hidden.view(), first.out, second.out);
  run_on(hidden.view(), last, call);
  return true;
}

bool has_block_scales(const TensorView& a, const TensorView& b, const MatmulOptions& options) {
  const auto& [of_a, of_b] = std::tie(options.scale_a, options.scale_b);
  if (!is_fp8(a.dtype()) || !of_a || !of_b || std::min({a.rank(), b.rank(), of_a->rank(), of_b->rank()}) < 2)
    return false;
  const std::int64_t across = of_b->shape()[-1];
  return of_a->shape()[-1] != 1 ? of_a->shape()[-1] == of_b->shape()[-2]
                                : a.shape()[-1] <= kBlock && across != 1 && across == ceil_div(b.shape()[-1], kBlock);
}

void matmul_with_block_scales(const Context& context, const TensorView& out, const TensorView& a, const TensorView& b,
                              const MatmulOptions& options) {
  const TensorView& of_a = options.scale_a.value();
  const TensorView& of_b = options.scale_b.value();
  require("matmul with block scales", {"scale_a", of_a}, DType::fp32, fp8::blocks_of(a.shape(), {}), {"a", a});
  require("matmul with block scales", {"scale_b", of_b}, DType::fp32, fp8::blocks_of(b.shape(), {kBlock, kBlock}),
          {"b", b});
  if (out.element_count() == 0) return;
  const Call call{context, gpu::supported_facts_of(context)};
  const gpu::DeviceGuard guard(context.device);
  const TensorView bias = options.bias.value_or(TensorView(nullptr, DType::fp32, {0}));
  const auto run_one = [&](const auto& rows, const TensorView& weight, const TensorView& scales,
                           const TensorView& own) {
    const MatmulOptions epilogue{.bias = options.bias ? std::optional(own) : std::nullopt,
                                 .activation = options.activation,
                                 .negative_slope = options.negative_slope};
    run("matmul", {rows[0], rows[1], rows[2], Fp8View{weight.transposed(), scales.transposed()}, epilogue}, call);
  };
  if (b.rank() == 2 && bias.rank() <= 2) {
    return for_each_matrix(std::array{out, a, of_a}, true, [&](const auto& rows) { run_one(rows, b, of_b, bias); });
  }
  for_each_matrix(std::array{out, a, of_a, b, of_b, bias}, false,
                  [&](const auto& views) { run_one(views, views[3], views[4], views[5]); });
}

}  // namespace ops::linear

void linear(const Context& context, const TensorView& out, const TensorView& x, const QuantizedWeight& weight,
            const LinearOptions& options) {
  const Call call{context, gpu::supported_facts_of(context)};
  ops::linear::check("linear", context, {"out", out}, {"x", x}, weight, 0, options.bias);
  if (out.element_count() == 0) return;
  const gpu::DeviceGuard guard(context.device);
  for_each_matrix(std::array{out, x}, true, [&](const auto& rows) {
    const ops::linear::Problem problem{rows[0], rows[1], std::nullopt, weight, {.bias = options.bias}};
    if (options.allow_fp8 && ops::linear::gains_by_rounding(problem, call))
      return ops::linear::run_rounded(problem, call);
    ops::linear::run("linear", problem, call);
  });
}

void linear_backward(const Context& context, const TensorView& dx, const TensorView& dy,
                     const QuantizedWeight& weight) {
  gpu::supported_facts_of(context);
  ops::linear::check("linear_backward", context, {"dx", dx}, {"dy", dy}, weight, 1, std::nullopt);
  if (dx.element_count() == 0) return;
  const gpu::DeviceGuard guard(context.device);
  for_each_matrix(std::array{dx, dy}, true,
                  [&](const auto& rows) { ops::linear::run_widened_backward(context, rows[0], rows[1], weight); });
}

}  // namespace ridgeline
