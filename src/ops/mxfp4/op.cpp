#include "ridgeline/mxfp4.h"

#include "ops/mxfp4/conversions.h"
#include "ops/mxfp4/format.h"
#include "ridgeline/error.h"
#include "runtime/arguments.h"
#include "runtime/cuda/device.h"
#include "runtime/elements.h"
#include "runtime/text.h"

namespace ridgeline {
namespace {

using ops::mxfp4::kBlockBytes;
using ops::mxfp4::kBlockValues;

void check_tensors(std::string_view op, const ops::Argument& plain, const Mxfp4View& packed) {
  const TensorView& values = *plain.view;
  if (!is_half_or_fp32(values.dtype())) {
    fail<InvalidArgument>(op, ": ", plain.name, " is ", values.dtype(), "; it must be fp16, bf16 or fp32");
  }
  if (values.rank() == 0 || values.rank() == Dims::kMaxRank || values.shape()[-1] % kBlockValues != 0) {
    fail<InvalidArgument>(op, ": ", plain.name, " is ", values.shape(), "; it must have 1 to ", Dims::kMaxRank - 1,
                          " dimensions, of which the last is a multiple of ", kBlockValues);
  }
  const auto require = [&](const char* name, const TensorView& view, const Dims& shape) {
    if (view.dtype() == DType::uint8 && view.shape() == shape) return;
    fail<InvalidArgument>(op, ": ", plain.name, " is ", values.shape(), " but ", name, " is ", view.dtype(), ' ',
                          view.shape(), "; it must be uint8 ", shape);
  };
  Dims shape = values.shape();
  shape[-1] /= kBlockValues;
  require("scales", packed.scales, shape);
  shape.push_back(kBlockBytes);
  require("blocks", packed.blocks, shape);
}

}  // namespace

void quantize_mxfp4(const Context& context, const Mxfp4View& out, const TensorView& x, const QuantizeOptions& options) {
  check_tensors("quantize_mxfp4", {"x", x}, out);
  gpu::supported_facts_of(context);  // refuses a card that is too old or not there
  ops::check_memory("quantize_mxfp4", context.device, {{"blocks", out.blocks}, {"scales", out.scales}}, {{"x", x}});
  if (x.element_count() == 0) return;
  const gpu::DeviceGuard guard(context.device);
  ops::mxfp4::quantize(context, out, x, options.scaling);
}

void dequantize_mxfp4(const Context& context, const TensorView& out, const Mxfp4View& x) {
  check_tensors("dequantize_mxfp4", {"out", out}, x);
  gpu::supported_facts_of(context);
  ops::check_memory("dequantize_mxfp4", context.device, {{"out", out}}, {{"blocks", x.blocks}, {"scales", x.scales}});
  if (out.element_count() == 0) return;
  const gpu::DeviceGuard guard(context.device);
  ops::mxfp4::dequantize(context, out, x);
}

}  // namespace ridgeline
