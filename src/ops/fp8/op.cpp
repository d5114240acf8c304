#include "ridgeline/fp8.h"

#include "ops/fp8/conversions.h"
#include "ridgeline/error.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"
#include "runtime/elements.h"
#include "runtime/slice.h"
#include "runtime/text.h"

namespace ridgeline {
namespace {

void check_tensors(std::string_view op, const ops::Argument& plain, const Fp8View& scaled, Fp8Block block) {
  const TensorView& view = *plain.view;
  if (!is_half_or_fp32(view.dtype()) || view.rank() == 0) {
    fail<InvalidArgument>(op, ": ", plain.name, " is ", view.dtype(), ' ', view.shape(),
                          "; it must be fp16, bf16 or fp32, and have a dimension");
  }
  if (std::min(block.rows, block.columns) < 1 || std::max(block.rows, block.columns) > 1 << 30)
    fail<InvalidArgument>(op, ": block is ", block.rows, " x ", block.columns, "; its sides must be from 1 to 2^30");
  ops::require(op, {"values", scaled.values}, DType::e4m3, view.shape(), plain);
  const Dims blocks = ops::fp8::blocks_of(view.shape(), block);
  if (scaled.scales.dtype() != DType::fp32 || scaled.scales.shape() != blocks) {
    fail<InvalidArgument>(op, ": scales is ", scaled.scales.dtype(), ' ', scaled.scales.shape(), "; for ", view.shape(),
                          " in blocks of ", block.rows, " x ", block.columns, " it must be fp32 ", blocks);
  }
}

}  // namespace

void quantize_fp8(const Context& context, const Fp8View& out, const TensorView& x, Fp8Block block) {
  check_tensors("quantize_fp8", {"x", x}, out, block);
  gpu::supported_facts_of(context);
  ops::check_memory("quantize_fp8", context.device, {{"values", out.values}, {"scales", out.scales}}, {{"x", x}});
  if (x.element_count() == 0) return;
  const gpu::DeviceGuard guard(context.device);
  for_each_matrix(std::array{x, out.values, out.scales}, block.rows == 1,
                  [&](const auto& views) { ops::fp8::quantize(context, {views[1], views[2]}, views[0], block); });
}

void dequantize_fp8(const Context& context, const TensorView& out, const Fp8View& x, Fp8Block block) {
  check_tensors("dequantize_fp8", {"out", out}, x, block);
  gpu::supported_facts_of(context);
  ops::check_memory("dequantize_fp8", context.device, {{"out", out}}, {{"values", x.values}, {"scales", x.scales}});
  if (out.element_count() == 0) return;
  const gpu::DeviceGuard guard(context.device);
  for_each_matrix(std::array{out, x.values, x.scales}, block.rows == 1,
                  [&](const auto& views) { ops::fp8::widen(context, views[0], views[1], views[2], block); });
}

}  // namespace ridgeline
