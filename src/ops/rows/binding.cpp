#include <algorithm>
#include <array>

#include "binding/invocation.h"
#include "binding/ops.h"
#include "ridgeline/rows.h"

namespace ridgeline::python {
namespace {

TensorView stretched(const TensorView& view, const Dims& shape) {
  if (view.shape() == shape) return view;
  Dims strides = shape;
  for (int i = -shape.size(); i < 0; ++i) strides[i] = -i > view.rank() || view.shape()[i] == 1 ? 0 : view.strides()[i];
  return {static_cast<const void*>(view.data()), view.dtype(), shape, strides};
}

nb::object call_add(Array x, Array y, Name backend) {
  Invocation call("add", x, backend);
  const TensorView x_view = call.view("x", x);
  const TensorView y_view = call.view("y", y);
  const std::optional<Dims> shape = broadcast(x_view.shape(), y_view.shape());
  if (!shape)
    fail<InvalidArgument>("add: x is ", x_view.shape(), " but y is ", y_view.shape(), "; they must broadcast");
  const auto out = call.output("out", *shape, x_view.dtype());
  call.run(
      [&](const Context& context) { add(context, out.view, stretched(x_view, *shape), stretched(y_view, *shape)); });
  return out.array;
}

nb::object call_swiglu(Array gate, Array up, Name backend) {
  Invocation call("swiglu", gate, backend);
  const TensorView gate_view = call.view("gate", gate);
  const TensorView up_view = call.view("up", up);
  const auto out = call.output_like("out", gate_view);
  call.run([&](const Context& context) { swiglu(context, out.view, gate_view, up_view); });
  return out.array;
}

nb::object call_swiglu_backward(Array dy, Array gate, Array up, Name backend) {
  Invocation call("swiglu_backward", dy, backend);
  const TensorView dy_view = call.view("dy", dy);
  const TensorView gate_view = call.view("gate", gate);
  const TensorView up_view = call.view("up", up);
  const auto dgate = call.output_like("dgate", gate_view);
  const auto dup = call.output_like("dup", gate_view);
  call.run(
      [&](const Context& context) { swiglu_backward(context, dgate.view, dup.view, dy_view, gate_view, up_view); });
  return nb::make_tuple(dgate.array, dup.array);
}

TensorView angles_for(const TensorView& x, const char* name, const TensorView& angles) {
  if (angles.rank() > 0 && x.rank() > 0) {
    Dims shape = x.shape();
    if (angles.shape()[-1] != shape[-1]) shape[-1] /= 2;
    if (broadcast(angles.shape(), shape) == shape && angles.shape()[-1] == shape[-1]) return stretched(angles, shape);
  }
  fail<InvalidArgument>("rope: x is ", x.shape(), " but ", name, " is ", angles.shape(),
                        "; it must have all or half of x's columns, and broadcast to its other dimensions");
}

nb::object call_rope(Array x, Array cos, Array sin, bool backward, Name backend) {
  Invocation call("rope", x, backend);
  const TensorView x_view = call.view("x", x);
  const TensorView cos_view = angles_for(x_view, "cos", call.view("cos", cos));
  const TensorView sin_view = angles_for(x_view, "sin", call.view("sin", sin));
  const auto out = call.output_like("out", x_view);
  call.run([&](const Context& context) {
    (backward ? rope_backward : rope)(context, out.view, x_view, cos_view, sin_view);
  });
  return out.array;
}

// A model's q and k [batch, heads, length, dim], by tables [batch, length, dim or its `half`].
nb::object call_rope_of_heads(Array q, Array k, Array cos, Array sin, bool half, Name backend) {
  Invocation call("rope", q, backend);
  const std::array inputs{call.view("q", q), call.view("k", k)};
  const std::array tables{call.view("cos", cos), call.view("sin", sin)};
  const Dims& shape = tables[0].shape();
  const auto fits = [&](const TensorView& x) { return x.rank() == 4 && x.shape()[3] == shape[2] * (half ? 2 : 1); };
  if (shape.size() != 3 || tables[1].shape() != shape || !std::ranges::all_of(inputs, fits)) return nb::none();
  const auto turned = [&](const TensorView& x) {
    const auto angles = [&](const TensorView& table) {
      const Dims& strides = table.strides();
      return angles_for(
          x, "a table",
          {table.data(), table.dtype(), {shape[0], 1, shape[1], shape[2]}, {strides[0], 0, strides[1], strides[2]}});
    };
    const auto out = call.output_ordered_like("out", x, call.dtype(x.dtype()));
    call.run([&](const Context& context) { rope(context, out.view, x, angles(tables[0]), angles(tables[1])); });
    return out.array;
  };
  return nb::make_tuple(turned(inputs[0]), turned(inputs[1]));
}

nb::object call_row_sum(Array x, Name backend) {
  Invocation call("row_sum", x, backend);
  const TensorView x_view = call.view("x", x);
  const auto out = call.output("out", without_last(x_view.shape(), 1), DType::fp32);
  call.run([&](const Context& context) { row_sum(context, out.view, x_view); });
  return out.array;
}

nb::object call_softmax(Array x, Name backend) {
  Invocation call("softmax", x, backend);
  const TensorView x_view = call.view("x", x);
  const auto out = call.output_like("out", x_view);
  call.run([&](const Context& context) { softmax(context, out.view, x_view); });
  return out.array;
}

nb::object call_softmax_backward(Array dy, Array y, Name backend) {
  Invocation call("softmax_backward", dy, backend);
  const TensorView dy_view = call.view("dy", dy);
  const TensorView y_view = call.view("y", y);
  const auto dx = call.output_like("dx", y_view);
  call.run([&](const Context& context) { softmax_backward(context, dx.view, dy_view, y_view); });
  return dx.array;
}

template <bool kReturnsSum>
nb::object call_rms_norm(Array x, Array weight, Array residual, nb::handle eps, Name backend) {
  Invocation call("rms_norm", x, backend);
  const TensorView x_view = call.view("x", x);
  const TensorView weight_view = call.view("weight", weight);
  RmsNormOptions options{.eps = option_of<float>("rms_norm", "eps", eps),
                         .residual = call.view_unless_none("residual", residual)};
  const auto out = call.output_like("out", x_view);
  nb::object result = out.array;
  if (kReturnsSum) {
    const auto sum = call.output_like("sum", x_view);
    options.sum = sum.view;
    result = nb::make_tuple(out.array, sum.array);
  }
  call.run([&](const Context& context) { rms_norm(context, out.view, x_view, weight_view, options); });
  return result;
}

nb::object call_rms_norm_into(Array out, Array x, Array weight, Array residual, nb::handle eps, bool returns_sum,
                              Name backend) {
  Invocation call("rms_norm", x, backend);
  const TensorView x_view = call.view("x", x);
  const TensorView weight_view = call.view("weight", weight);
  const TensorView out_view = call.view("out", out);
  RmsNormOptions options{.eps = option_of<float>("rms_norm", "eps", eps),
                         .residual = call.view_unless_none("residual", residual)};
  const auto sum = returns_sum ? std::optional(call.output_like("sum", x_view)) : std::nullopt;
  if (sum) options.sum = sum->view;
  call.run([&](const Context& context) { rms_norm(context, out_view, x_view, weight_view, options); });
  return sum ? sum->array : nb::none();
}

// A frozen weight's gradient is empty, since a torch op always returns the same number of tensors.
nb::object call_rms_norm_backward(Array dy, Array x, Array weight, Array residual, Array dsum, float eps,
                                  bool frozen_weight, Name backend) {
  Invocation call("rms_norm_backward", dy, backend);
  const TensorView dy_view = call.view("dy", dy);
  const TensorView x_view = call.view("x", x);
  const TensorView weight_view = call.view("weight", weight);
  const RmsNormBackwardOptions options{
      .eps = eps, .residual = call.view_unless_none("residual", residual), .dsum = call.view_unless_none("dsum", dsum)};
  const auto dx = call.output_like("dx", x_view);
  const auto dweight = call.output("dweight", frozen_weight ? Dims{0} : weight_view.shape(), weight_view.dtype());
  const auto dweight_view = frozen_weight ? std::nullopt : std::optional(dweight.view);
  call.run([&](const Context& context) {
    rms_norm_backward(context, dx.view, dweight_view, dy_view, x_view, weight_view, options);
  });
  return nb::make_tuple(dx.array, dweight.array);
}

}  // namespace

void bind_rows(nb::module_& module) {
  bind<call_add>(module, "add");
  bind<call_swiglu>(module, "swiglu");
  bind<call_swiglu_backward>(module, "swiglu_backward");
  bind<call_rope>(module, "rope");
  bind<call_rope_of_heads>(module, "rope_of_heads");
  bind<call_row_sum>(module, "row_sum");
  bind<call_softmax>(module, "softmax");
  bind<call_softmax_backward>(module, "softmax_backward");
  bind<call_rms_norm<false>>(module, "rms_norm");
  bind<call_rms_norm<true>>(module, "rms_norm_and_sum");
  bind<call_rms_norm_into>(module, "rms_norm_into");
  bind<call_rms_norm_backward>(module, "rms_norm_backward");
}

}  // namespace ridgeline::python
