#include "ops/mxfp4/binding.h"

#include <cstdint>

#include "binding/invocation.h"
#include "binding/ops.h"
#include "ridgeline/mxfp4.h"

namespace ridgeline::python {
namespace {

constexpr std::int64_t kBlockBytes = 16;

nb::object call_quantize(Array w, nb::handle scaling, Name backend) {
  const char* const op = "quantize_mxfp4";
  Invocation call(op, w, backend);
  const TensorView w_view = call.view("w", w);
  const QuantizeOptions options{.scaling = choice_of<Mxfp4Scaling>(op, "scaling", scaling, "ocp", "unclipped")};
  const Dims& shape = w_view.shape();
  const Dims scales_shape = followed_by(without_last(shape, 1), shape.empty() ? 0 : shape[-1] / kBlockValues);
  const auto blocks = call.output("blocks", followed_by(scales_shape, kBlockBytes), DType::uint8);
  const auto scales = call.output("scales", scales_shape, DType::uint8);
  call.run([&](const Context& context) { quantize_mxfp4(context, {blocks.view, scales.view}, w_view, options); });
  return nb::make_tuple(blocks.array, scales.array);
}

nb::object call_dequantize(Array blocks, Array scales, nb::handle out_dtype, Name backend) {
  Invocation call("dequantize_mxfp4", blocks, backend);
  const Mxfp4View w{call.view("blocks", blocks), call.view("scales", scales)};
  const nb::handle usual = call.dtype(call.dtype(DType::bf16).is_valid() ? DType::bf16 : DType::fp32);
  const auto out = call.output("out", values_shape(w.blocks.shape()), out_dtype.is_none() ? usual : out_dtype);
  call.run([&](const Context& context) { dequantize_mxfp4(context, out.view, w); });
  return out.array;
}

}  // namespace

void bind_mxfp4(nb::module_& module) {
  bind<call_quantize>(module, "quantize_mxfp4");
  bind<call_dequantize>(module, "dequantize_mxfp4");
}

}  // namespace ridgeline::python
