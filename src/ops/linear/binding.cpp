#include "binding/invocation.h"
#include "binding/ops.h"
#include "ops/fp8/conversions.h"
#include "ops/linear/fused.h"
#include "ops/mxfp4/format.h"
#include "ridgeline/linear.h"
#include "runtime/shapes.h"

namespace ridgeline::python {
namespace {

struct Weight {
  QuantizedWeight view;
  std::int64_t rows = 0;  // these stay zero if it is malformed, which leaves the op to say how
  std::int64_t columns = 0;
};

Weight weight_of(Invocation& call, Array data, Array scales, bool is_mxfp4) {
  const TensorView first = call.view("the weight", data);
  const TensorView second = call.view("the weight's scales", scales);
  const QuantizedWeight view = is_mxfp4 ? QuantizedWeight(Mxfp4View{first, second}) : Fp8View{first, second};
  if (first.rank() < 2) return {view};
  return {view, first.shape()[0], first.shape()[1] * (is_mxfp4 ? ops::mxfp4::kBlockValues : 1)};
}

nb::object call_linear(Array x, Array data, Array scales, Array bias, bool is_mxfp4, nb::handle allow_fp8,
                       Name backend) {
  Invocation call("linear", x, backend);
  const TensorView rows = call.view("x", x);
  const Weight weight = weight_of(call, data, scales, is_mxfp4);
  const LinearOptions options{call.view_unless_none("bias", bias), option_of<bool>("linear", "allow_fp8", allow_fp8)};
  const auto out = call.output("out", followed_by(without_last(rows.shape(), 1), weight.rows), rows.dtype());
  call.run([&](const Context& context) { linear(context, out.view, rows, weight.view, options); });
  return out.array;
}

// Gives the result, and its rounded values and their scales; or None for a call that it cannot take.
nb::object call_rounding_norm(Array x, Array weight, float eps, float weight_offset, Name backend) {
  Invocation call("rms_norm", x, backend);
  const TensorView rows = call.view("x", x);
  const TensorView factors = call.view("weight", weight);
  if (rows.rank() == 0 || rows.element_count() == 0) return nb::none();
  const Dims shape{rows.element_count() / rows.shape()[-1], rows.shape()[-1]};
  const auto out = call.output_like("out", rows);
  const auto values = call.output("values", shape, DType::e4m3);
  const auto scales = call.output("scales", ops::fp8::blocks_of(shape, {}), call.dtype(DType::fp32), {1, 0});
  bool taken = false;
  call.run([&](const Context& context) {
    taken = ops::linear::try_rounding_norm(context, out.view, {values.view, scales.view}, rows, factors, eps,
                                           weight_offset);
  });
  if (!taken) return nb::none();
  return nb::make_tuple(out.array, values.array, scales.array);
}

nb::object call_of_rounded(Array x, Array values, Array value_scales, Array data, Array scales, Array bias,
                           Name backend) {
  Invocation call("linear", x, backend);
  const TensorView rows = call.view("x", x);
  const Fp8View rounded{call.view("values", values), call.view("scales", value_scales)};
  const Weight weight = weight_of(call, data, scales, false);
  const std::optional<TensorView> added = call.view_unless_none("bias", bias);
  const auto out = call.output("out", followed_by(without_last(rows.shape(), 1), weight.rows), rows.dtype());
  call.run([&](const Context& context) {
    ops::linear::linear_of_rounded(context, out.view, rows, rounded, std::get<Fp8View>(weight.view), added);
  });
  return out.array;
}

// Gives None for a call that it cannot take. `values` is None unless x has been rounded.
nb::object call_mlp(Array x, Array values, Array value_scales, Array gate, Array gate_scales, Array up, Array up_scales,
                    Array down, Array down_scales, Name backend) {
  Invocation call("linear", x, backend);
  const TensorView rows = call.view("x", x);
  const auto weight = [&](Array data, Array scales) {
    return std::get<Fp8View>(weight_of(call, data, scales, false).view);
  };
  const ops::linear::MlpWeights weights{weight(gate, gate_scales), weight(up, up_scales), weight(down, down_scales)};
  const auto rounded = values.is_none() ? std::nullopt : std::optional(weight(values, value_scales));
  const auto out = call.output_like("out", rows);
  bool taken = false;
  call.run(
      [&](const Context& context) { taken = rows.rank() > 0 && try_mlp(context, out.view, rows, rounded, weights); });
  return taken ? out.array : nb::none();
}

nb::object call_backward(Array dy, Array data, Array scales, bool is_mxfp4, Name backend) {
  Invocation call("linear_backward", dy, backend);
  const TensorView rows = call.view("dy", dy);
  const Weight weight = weight_of(call, data, scales, is_mxfp4);
  const auto dx = call.output("dx", followed_by(without_last(rows.shape(), 1), weight.columns), rows.dtype());
  call.run([&](const Context& context) { linear_backward(context, dx.view, rows, weight.view); });
  return dx.array;
}

}  // namespace

void bind_linear(nb::module_& module) {
  bind<call_linear>(module, "quantized_linear");
  bind<call_rounding_norm>(module, "rounding_norm");
  bind<call_of_rounded>(module, "linear_of_rounded");
  bind<call_mlp>(module, "fp8_mlp");
  bind<call_backward>(module, "quantized_linear_backward");
}

}  // namespace ridgeline::python
