#include "ops/fp8/conversions.h"
#include "ops/linear/kernels.h"
#include "ops/mxfp4/conversions.h"
#include "ops/mxfp4/format.h"
#include "runtime/cuda/scratch.h"
#include "runtime/slice.h"

namespace ridgeline::ops::linear {
namespace {

void widen(const Context& context, const TensorView& out, const QuantizedWeight& weight, int axis, std::int64_t first) {
  if (out.element_count() == 0) return;
  const auto part = [&](const TensorView& view, int side) {
    return slice_of(view, first / side, ceil_div(out.shape()[axis], side), axis);
  };
  if (const auto* fp8 = std::get_if<Fp8View>(&weight))
    return fp8::widen(context, out, part(fp8->values, 1), part(fp8->scales, kBlock), {kBlock, kBlock});
  const auto& [blocks, scales] = std::get<Mxfp4View>(weight);
  const int side = axis == 0 ? 1 : mxfp4::kBlockValues;
  mxfp4::dequantize(context, out, {part(blocks, side), part(scales, side)});
}

// The weight's `axis` gives out its columns, and the other is summed over. On a card it is widened to a's dtype. The
// CPU loses nothing by fp32, and scaled fp8 needs that range.
void multiply(Context context, const Problem& problem, int axis) {
  const bool on_card = context.device.kind == Device::Kind::cuda;
  const DType dtype = on_card && !problem.x_scales ? problem.x.dtype() : DType::fp32;
  const std::int64_t most_bytes = std::int64_t{on_card ? 128 : 16} << 20;
  const std::int64_t bytes = problem.n() * problem.k() * size_of(dtype);
  const std::int64_t step =
      round_up(ceil_div(problem.n(), std::max<std::int64_t>(ceil_div(bytes, most_bytes), 1)), kBlock);
  const bool converts = problem.x.dtype() != dtype && problem.x.element_count() > 0;
  context.kernel = {};
  context.trace = nullptr;

  std::byte* slab = nullptr;
  std::byte* converted = nullptr;
  const gpu::Scratch scratch(context, {{slab, std::min(step, problem.n()) * problem.k() * size_of(dtype)},
                                       {converted, converts ? problem.x.element_count() * size_of(dtype) : 0}});
  const TensorView a = problem.x.dtype() == dtype ? problem.x : TensorView(converted, dtype, problem.x.shape());
  if (converts) fp8::widen(context, a, problem.x, problem.x_scales, {1, kBlock});
  for (std::int64_t first = 0; first < problem.n(); first += step) {
    const TensorView out = slice_of(problem.out, first, step, 1);
    const std::int64_t count = out.shape()[1];
    const TensorView wide(slab, dtype, axis == 0 ? Dims{count, problem.k()} : Dims{problem.k(), count});
    widen(context, wide, problem.weight, axis, first);
    MatmulOptions options = problem.epilogue;
    options.allow_tf32 = problem.x_scales.has_value();
    if (std::optional<TensorView>& bias = options.bias; bias && bias->rank() > 0 && bias->shape()[-1] > 1)
      bias = slice_of(*bias, first, step, bias->rank() - 1);
    ridgeline::matmul(context, out, a, axis == 0 ? wide.transposed() : wide, options);
  }
}

}  // namespace

void run_widened(const Problem& problem, const Call& call) { multiply(call.context, problem, 0); }

void run_widened_backward(const Context& context, const TensorView& dx, const TensorView& dy,
                          const QuantizedWeight& weight) {
  multiply(context, {dx, dy, std::nullopt, weight, {}}, 1);
}

}  // namespace ridgeline::ops::linear
