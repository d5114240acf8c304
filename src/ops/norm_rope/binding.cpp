#include "binding/invocation.h"
#include "binding/ops.h"
#include "ops/norm_rope/op.h"

namespace ridgeline::python {
namespace {

ops::norm_rope::Inputs inputs_of(Invocation& call, Array x, Array weight, Array cos, Array sin, float eps,
                                 float weight_offset) {
  return {call.view("x", x), call.view("weight", weight), call.view("cos", cos), call.view("sin", sin), eps,
          weight_offset};
}

nb::object call_forward(Array x, Array weight, Array cos, Array sin, float eps, float weight_offset, Name backend) {
  Invocation call("norm_rope", x, backend);
  const auto inputs = inputs_of(call, x, weight, cos, sin, eps, weight_offset);
  const auto out = call.output_like("out", inputs.x);
  call.run([&](const Context& context) { ops::norm_rope::forward(context, out.view, inputs); });
  return out.array;
}

// An unwanted dweight is empty.
nb::object call_backward(Array dy, Array x, Array weight, Array cos, Array sin, float eps, float weight_offset,
                         bool wants_dweight, Name backend) {
  Invocation call("norm_rope_backward", dy, backend);
  const TensorView dy_view = call.view("dy", dy);
  const auto inputs = inputs_of(call, x, weight, cos, sin, eps, weight_offset);
  const auto dx = call.output_like("dx", inputs.x);
  const auto dweight = call.output("dweight", wants_dweight ? inputs.weight.shape() : Dims{0}, inputs.weight.dtype());
  const auto dweight_view = wants_dweight ? std::optional(dweight.view) : std::nullopt;
  call.run([&](const Context& context) { ops::norm_rope::backward(context, dx.view, dweight_view, dy_view, inputs); });
  return nb::make_tuple(dx.array, dweight.array);
}

}  // namespace

void bind_norm_rope(nb::module_& module) {
  bind<call_forward>(module, "norm_rope");
  bind<call_backward>(module, "norm_rope_backward");
}

}  // namespace ridgeline::python
