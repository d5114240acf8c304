#include <algorithm>

#include "binding/invocation.h"
#include "binding/ops.h"
#include "ops/fp8/conversions.h"

namespace ridgeline::python {
namespace {

nb::object call_quantize(Array x, std::int64_t rows, std::int64_t columns, Name backend) {
  Invocation call("quantize_fp8", x, backend);
  const TensorView from = call.view("x", x);
  const Fp8Block usable{std::max<std::int64_t>(rows, 1), std::max<std::int64_t>(columns, 1)};  // the op refuses others
  const auto values = call.output("values", from.shape(), DType::e4m3);
  const auto scales = call.output("scales", ops::fp8::blocks_of(from.shape(), usable), DType::fp32);
  call.run([&](const Context& context) { quantize_fp8(context, {values.view, scales.view}, from, {rows, columns}); });
  return nb::make_tuple(values.array, scales.array);
}

nb::object call_dequantize(Array values, Array scales, std::int64_t rows, std::int64_t columns, nb::handle out_dtype,
                           Name backend) {
  Invocation call("dequantize_fp8", values, backend);
  const Fp8View from{call.view("values", values), call.view("scales", scales)};
  const auto out = call.output("out", from.values.shape(), out_dtype.is_none() ? call.dtype(DType::bf16) : out_dtype);
  call.run([&](const Context& context) { dequantize_fp8(context, out.view, from, {rows, columns}); });
  return out.array;
}

}  // namespace

void bind_fp8(nb::module_& module) {
  bind<call_quantize>(module, "quantize_fp8");
  bind<call_dequantize>(module, "dequantize_fp8");
}

}  // namespace ridgeline::python
