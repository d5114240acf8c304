#include <algorithm>
#include <array>

#include "binding/invocation.h"
#include "binding/ops.h"
#include "ops/attention/decode/append.h"
#include "ridgeline/rows.h"

namespace ridgeline::python {
namespace {

TensorView stretched(const TensorView& view, const Dims& shape) {
  if (view.shape() == shape) return view;
  Dims strides = shape;
  for (int i = -shape.size(); i < 0; ++i) strides[i] = -i > view.rank() || view.shape()[i] == 1 ? 0 : view.strides()[i];
  return {static_cast<const void*>(view.data()), view.dtype(), shape, strides};
}

std::optional<GegluOptions> gelu_of(nb::handle approximate) {
  if (approximate.is_none()) return std::nullopt;
  return GegluOptions{choice_of<bool>("geglu", "approximate", approximate, "none", "tanh")};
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

// swiglu's if `approximate` is None, and else geglu's.
nb::object call_gate(Array gate, Array up, nb::handle approximate, Name backend) {
  Invocation call(approximate.is_none() ? "swiglu" : "geglu", gate, backend);
  const TensorView gate_view = call.view("gate", gate);
  const TensorView up_view = call.view("up", up);
  const std::optional<GegluOptions> gelu = gelu_of(approximate);
  const auto out = call.output_like("out", gate_view);
  call.run([&](const Context& context) {
    gelu ? geglu(context, out.view, gate_view, up_view, *gelu) : swiglu(context, out.view, gate_view, up_view);
  });
  return out.array;
}

nb::object call_gate_backward(Array dy, Array gate, Array up, nb::handle approximate, Name backend) {
  Invocation call(approximate.is_none() ? "swiglu_backward" : "geglu_backward", dy, backend);
  const TensorView dy_view = call.view("dy", dy);
  const TensorView gate_view = call.view("gate", gate);
  const TensorView up_view = call.view("up", up);
  const std::optional<GegluOptions> gelu = gelu_of(approximate);
  const auto dgate = call.output_like("dgate", gate_view);
  const auto dup = call.output_like("dup", gate_view);
  call.run([&](const Context& context) {
    if (gelu) return geglu_backward(context, dgate.view, dup.view, dy_view, gate_view, up_view, *gelu);
    swiglu_backward(context, dgate.view, dup.view, dy_view, gate_view, up_view);
  });
  return nb::make_tuple(dgate.array, dup.array);
}

TensorView angles_for(const TensorView& x, const char* name, const TensorView& angles) {
  if (angles.rank() > 0 && x.rank() > 0) {
    Dims shape = x.shape();
    shape[-1] = angles.shape()[-1];
    if (broadcast(angles.shape(), shape) == shape) return stretched(angles, shape);
  }
  fail<InvalidArgument>("rope: x is ", x.shape(), " but ", name, " is ", angles.shape(),
                        "; it must broadcast to all but the last of x's dimensions");
}

RopeOptions rope_options(nb::handle interleaved, nb::handle rotary_dim) {
  return {option_of<bool>("rope", "interleaved", interleaved),
          option_unless_none<std::int64_t>("rope", "rotary_dim", rotary_dim)};
}

nb::object call_rope(Array x, Array cos, Array sin, nb::handle interleaved, nb::handle rotary_dim, bool backward,
                     Name backend) {
  Invocation call("rope", x, backend);
  const TensorView x_view = call.view("x", x);
  const TensorView cos_view = angles_for(x_view, "cos", call.view("cos", cos));
  const TensorView sin_view = angles_for(x_view, "sin", call.view("sin", sin));
  const RopeOptions options = rope_options(interleaved, rotary_dim);
  const auto out = call.output_like("out", x_view);
  call.run([&](const Context& context) {
    (backward ? rope_backward : rope)(context, out.view, x_view, cos_view, sin_view, options);
  });
  return out.array;
}

// A model's q and k [batch, heads, length, dim], by tables [batch, length, columns] of that kind with dense rows. Gives
// None for any others, and for tables too narrow for a head unless they may be.
nb::object call_rope_of_heads(Array q, Array k, Array cos, Array sin, bool interleaved, Name kind, bool partial,
                              Name backend) {
  Invocation call("rope", q, backend);
  const std::array inputs{call.view("q", q), call.view("k", k)};
  const std::array tables{call.view("cos", cos), call.view("sin", sin)};
  Dims shape = tables[0].shape();
  if (shape.size() != 3 || tables[1].shape() != shape) return nb::none();
  const std::int64_t width = shape[2] * (kind == "pairs" ? 2 : 1);
  for (std::size_t i = 0; i < 2; ++i) {
    if (inputs[i].rank() != 4 || tables[i].strides()[2] != 1) return nb::none();
    if (width != inputs[i].shape()[3] && !partial) return nb::none();
  }
  if (kind == "pairs twice") shape[2] /= 2;
  const RopeOptions options{interleaved, width};
  const auto angles = [&](const TensorView& x, std::size_t i) {
    const TensorView& table = tables[i];
    const Dims& strides = table.strides();
    return angles_for(x, "a table",
                      {table.data(), table.dtype(), {shape[0], 1, shape[1], shape[2]}, {strides[0], 0, strides[1], 1}});
  };
  const auto out_for = [&](const TensorView& x) { return call.output_ordered_like("out", x, call.dtype(x.dtype())); };
  const std::array outs{out_for(inputs[0]), out_for(inputs[1])};
  const auto of_one_token = [&](std::size_t i) -> ops::attention::decode::NewHeads {
    const auto first = [](const TensorView& view) {
      const auto three = [](const Dims& dims) { return Dims{dims[0], dims[1], dims[3]}; };
      return TensorView(view.data(), view.dtype(), three(view.shape()), three(view.strides()));
    };
    return {.out = outs[i].view,
            .x = first(inputs[i]),
            .cos = first(angles(inputs[i], 0)),
            .sin = first(angles(inputs[i], 1)),
            .interleaved = interleaved,
            .rotary_dim = width};
  };
  call.run([&](const Context& context) {
    // An eager step of decoding is bound by its launches.
    const bool is_step = inputs[0].shape()[2] == 1 && inputs[1].shape()[2] == 1;
    if (is_step && try_turning(context, of_one_token(0), of_one_token(1))) return;
    for (std::size_t i = 0; i < 2; ++i)
      rope(context, outs[i].view, inputs[i], angles(inputs[i], 0), angles(inputs[i], 1), options);
  });
  return nb::make_tuple(outs[0].array, outs[1].array);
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

// These serve layer_norm if `weight_offset` is None, and else rms_norm, which has no bias. Gives the sum, or None.
nb::object run_norm(nb::object& out, Array x, Array weight, Array bias, Array residual, nb::handle eps,
                    nb::handle weight_offset, bool returns_sum, Name backend) {
  const char* const op = weight_offset.is_none() ? "layer_norm" : "rms_norm";
  Invocation call(op, x, backend);
  const TensorView x_view = call.view("x", x);
  const TensorView weight_view = call.view("weight", weight);
  LayerNormOptions options{option_of<float>(op, "eps", eps), call.view_unless_none("bias", bias),
                           call.view_unless_none("residual", residual)};
  const std::optional<float> offset = option_unless_none<float>(op, "weight_offset", weight_offset);
  const auto result = out.is_valid() ? Invocation::Output{out, call.view_of_out(out)} : call.output_like("out", x_view);
  const auto sum = returns_sum ? std::optional(call.output_like("sum", x_view)) : std::nullopt;
  if (sum) options.sum = sum->view;
  call.run([&](const Context& context) {
    if (!offset) return layer_norm(context, result.view, x_view, weight_view, options);
    rms_norm(context, result.view, x_view, weight_view, {options.eps, options.residual, options.sum, *offset});
  });
  out = result.array;
  return sum ? sum->array : nb::none();
}

template <bool kReturnsSum>
nb::object call_norm(Array x, Array weight, Array bias, Array residual, nb::handle eps, nb::handle weight_offset,
                     Name backend) {
  nb::object out;
  const nb::object sum = run_norm(out, x, weight, bias, residual, eps, weight_offset, kReturnsSum, backend);
  return kReturnsSum ? nb::make_tuple(out, sum) : out;
}

nb::object call_norm_into(nb::object out, Array x, Array weight, Array bias, Array residual, nb::handle eps,
                          nb::handle weight_offset, bool returns_sum, Name backend) {
  return run_norm(out, x, weight, bias, residual, eps, weight_offset, returns_sum, backend);
}

// An unwanted gradient is empty, since a torch op always returns the same number of tensors.
nb::object call_norm_backward(Array dy, Array x, Array weight, Array residual, Array dsum, float eps,
                              nb::handle weight_offset, bool wants_dweight, bool wants_dbias, Name backend) {
  const char* const op = weight_offset.is_none() ? "layer_norm_backward" : "rms_norm_backward";
  Invocation call(op, dy, backend);
  const TensorView dy_view = call.view("dy", dy);
  const TensorView x_view = call.view("x", x);
  const TensorView weight_view = call.view("weight", weight);
  const LayerNormBackwardOptions options{eps, call.view_unless_none("residual", residual),
                                         call.view_unless_none("dsum", dsum)};
  const std::optional<float> offset = option_unless_none<float>(op, "weight_offset", weight_offset);
  const auto dx = call.output_like("dx", x_view);
  const auto dweight = call.output("dweight", wants_dweight ? weight_view.shape() : Dims{0}, weight_view.dtype());
  const auto dbias = call.output("dbias", wants_dbias ? weight_view.shape() : Dims{0}, weight_view.dtype());
  const auto dweight_view = wants_dweight ? std::optional(dweight.view) : std::nullopt;
  const auto dbias_view = wants_dbias ? std::optional(dbias.view) : std::nullopt;
  call.run([&](const Context& context) {
    if (!offset)
      return layer_norm_backward(context, dx.view, dweight_view, dbias_view, dy_view, x_view, weight_view, options);
    rms_norm_backward(context, dx.view, dweight_view, dy_view, x_view, weight_view,
                      {eps, options.residual, options.dsum, *offset});
  });
  return nb::make_tuple(dx.array, dweight.array, dbias.array);
}

}  // namespace

void bind_rows(nb::module_& module) {
  bind<call_add>(module, "add");
  bind<call_gate>(module, "gate");
  bind<call_gate_backward>(module, "gate_backward");
  bind<call_rope>(module, "rope");
  bind<call_rope_of_heads>(module, "rope_of_heads");
  bind<call_row_sum>(module, "row_sum");
  bind<call_softmax>(module, "softmax");
  bind<call_softmax_backward>(module, "softmax_backward");
  bind<call_norm<false>>(module, "norm");
  bind<call_norm<true>>(module, "norm_and_sum");
  bind<call_norm_into>(module, "norm_into");
  bind<call_norm_backward>(module, "norm_backward");
}

}  // namespace ridgeline::python
