#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "binding/invocation.h"
#include "binding/ops.h"
#include "ops/matmul/add_product.h"
#include "ops/matmul/gemv/linears.h"
#include "ridgeline/grouped_matmul.h"
#include "ridgeline/matmul.h"
#include "runtime/arguments.h"
#include "runtime/elements.h"

namespace ridgeline::python {
namespace {

Activation activation_of(nb::handle name) {
  using enum Activation;
  constexpr std::array<std::pair<Name, Activation>, 4> kChoices{
      {{"relu", relu}, {"leaky_relu", leaky_relu}, {"gelu", gelu}, {"silu", silu}}};
  if (name.is_none()) return none;
  if (Name text; nb::try_cast(name, text)) {
    const auto* const found = std::ranges::find(kChoices, text, [](const auto& choice) { return choice.first; });
    if (found != kChoices.end()) return found->second;
  }
  fail<InvalidArgument>("matmul: activation is ", nb::repr(name).c_str(),
                        "; use None, 'relu', 'leaky_relu', 'gelu' or 'silu'");
}

// Empty for operands that do not fit, which leaves the op to say why.
Dims product_shape(const Dims& a, const Dims& b) {
  if (a.size() < 2 || b.size() < 2 || a[-1] != b[-2]) return {};
  std::optional<Dims> shape = broadcast(without_last(a, 2), without_last(b, 2));
  if (!shape) return {};
  shape->push_back(a[-2]);
  shape->push_back(b[-1]);
  return *shape;
}

DType product_dtype(DType a) {
  if (a == DType::int8) return DType::int32;
  return is_fp8(a) ? DType::bf16 : a;
}

MatmulOptions options_of(Invocation& call, Array bias, Array scale_a, Array scale_b, nb::handle activation,
                         nb::handle negative_slope, nb::handle accumulation, nb::handle allow_tf32) {
  return {.bias = call.view_unless_none("bias", bias),
          .activation = activation_of(activation),
          .scale_a = call.view_unless_none("scale_a", scale_a),
          .scale_b = call.view_unless_none("scale_b", scale_b),
          .accumulation = choice_of<Accumulation>("matmul", "accumulation", accumulation, "exact", "fast"),
          .negative_slope = option_of<float>("matmul", "negative_slope", negative_slope),
          .allow_tf32 = option_of<bool>("matmul", "allow_tf32", allow_tf32)};
}

nb::object call_matmul(Array a, Array b, Array bias, Array scale_a, Array scale_b, nb::handle activation,
                       nb::handle negative_slope, nb::handle accumulation, nb::handle allow_tf32, nb::handle out_dtype,
                       Name backend) {
  Invocation call("matmul", a, backend);
  const TensorView a_view = call.view("a", a);
  const TensorView b_view = call.view("b", b);
  const MatmulOptions options =
      options_of(call, bias, scale_a, scale_b, activation, negative_slope, accumulation, allow_tf32);
  const Dims shape = product_shape(a_view.shape(), b_view.shape());
  const auto out = out_dtype.is_none() ? call.output("out", shape, product_dtype(a_view.dtype()))
                                       : call.output("out", shape, out_dtype);
  call.run([&](const Context& context) { matmul(context, out.view, a_view, b_view, options); });
  return out.array;
}

// Without the torch view of a transposed weight, which costs a tenth of a small product's time.
nb::object call_linear(Array x, Array weight, Array bias, Name backend) {
  Invocation call("matmul", x, backend);
  const TensorView a = call.view("x", x);
  const TensorView b = call.view("weight", weight).transposed();
  if (!is_half(a.dtype()) || b.dtype() != a.dtype() || b.rank() != 2) return nb::none();
  const MatmulOptions options{.bias = call.view_unless_none("bias", bias)};
  const auto out = call.output("out", product_shape(a.shape(), b.shape()), a.dtype());
  call.run([&](const Context& context) { matmul(context, out.view, a, b, options); });
  return out.array;
}

void call_matmul_into(Array out, Array a, Array b, Array bias, Array scale_a, Array scale_b, nb::handle activation,
                      nb::handle negative_slope, nb::handle accumulation, nb::handle allow_tf32, Name backend) {
  Invocation call("matmul", a, backend);
  const TensorView a_view = call.view("a", a);
  const TensorView b_view = call.view("b", b);
  const TensorView out_view = call.view_of_out(out);
  const MatmulOptions options =
      options_of(call, bias, scale_a, scale_b, activation, negative_slope, accumulation, allow_tf32);
  call.run([&](const Context& context) { matmul(context, out_view, a_view, b_view, options); });
}

// Without the torch views that would cost more than small products do. Gives None unless a and b are matrices. A
// gradient that is not needed is None, and that of a transposed b is transposed too.
nb::object call_matmul_backward(Array dz, Array a, Array b, bool need_a, bool need_b, bool allow_tf32, Name backend) {
  Invocation call("matmul_backward", dz, backend);
  const TensorView dz_view = call.view("dz", dz);
  const TensorView a_view = call.view("a", a);
  const TensorView b_view = call.view("b", b);
  if (a_view.rank() != 2 || b_view.rank() != 2) return nb::none();
  const bool transposed = b_view.strides()[-1] != 1;
  std::optional<Invocation::Output> da, db;
  if (need_a) da = call.output_like("da", a_view);
  if (need_b) db = call.output("db", b_view.shape(), call.dtype(b_view.dtype()), transposed ? Dims{1, 0} : Dims{0, 1});
  const MatmulOptions options{.allow_tf32 = allow_tf32};
  call.run([&](const Context& context) {
    if (da) matmul(context, da->view, dz_view, b_view.transposed(), options);
    if (db && transposed) matmul(context, db->view.transposed(), dz_view.transposed(), a_view, options);
    if (db && !transposed) matmul(context, db->view, a_view.transposed(), dz_view, options);
  });
  return nb::make_tuple(da ? da->array : nb::none(), db ? db->array : nb::none());
}

// out += a @ b, for 16-bit matrices.
void call_add_product(Array out, Array a, Array b, Name backend) {
  const char* const op = "add_product";
  Invocation call(op, out, backend);
  const TensorView out_view = call.view_of_out(out);
  const TensorView a_view = call.view("a", a);
  const TensorView b_view = call.view("b", b);
  if (out_view.rank() != 2 || a_view.rank() != 2 || !is_half(out_view.dtype()))
    fail<InvalidArgument>(op, ": out is ", out_view.dtype(), ' ', out_view.shape(), " and a is ", a_view.shape(),
                          "; they must be 16-bit matrices");
  const std::int64_t depth = a_view.shape()[1];
  ops::require(op, {"a", a_view}, out_view.dtype(), {out_view.shape()[0], depth}, {"out", out_view});
  ops::require(op, {"b", b_view}, out_view.dtype(), {depth, out_view.shape()[1]}, {"out", out_view});
  call.run([&](const Context& context) {
    ops::check_memory(op, context.device, {{"out", out_view}}, {{"a", a_view}, {"b", b_view}});
    const gpu::DeviceGuard guard(context.device);
    ops::matmul::add_product(context, out_view, a_view, b_view, /*allow_tf32=*/false);
  });
}

// The outputs have no dimensions if the operands do not fit, which leaves the op to say why.
nb::object call_grouped(Array a, Array b, Array offsets, Array bias, Name backend) {
  Invocation call("grouped_matmul", a, backend);
  const TensorView a_view = call.view("a", a);
  const TensorView b_view = call.view("b", b);
  const TensorView ends = call.view("offsets", offsets);
  const GroupedMatmulOptions options{.bias = call.view_unless_none("bias", bias)};
  const bool fits = a_view.rank() == 2 && b_view.rank() == 3;
  const auto out = call.output("out", fits ? Dims{a_view.shape()[0], b_view.shape()[2]} : Dims{}, a_view.dtype());
  call.run([&](const Context& context) { grouped_matmul(context, out.view, a_view, b_view, ends, options); });
  return out.array;
}

void call_grouped_into(Array out, Array a, Array b, Array offsets, Array bias, std::int64_t first_group, Name backend) {
  Invocation call("grouped_matmul", out, backend);
  const std::array views{call.view_of_out(out), call.view("a", a), call.view("b", b), call.view("offsets", offsets)};
  const GroupedMatmulOptions options{call.view_unless_none("bias", bias), first_group};
  call.run([&](const Context& context) { grouped_matmul(context, views[0], views[1], views[2], views[3], options); });
}

nb::object call_grouped_backward(Array dy, Array a, Array offsets, Name backend) {
  Invocation call("grouped_matmul_backward", a, backend);
  const TensorView a_view = call.view("a", a);
  const TensorView dy_view = call.view("dy", dy);
  const TensorView ends = call.view("offsets", offsets);
  const bool fits = a_view.rank() == 2 && dy_view.rank() == 2;
  const auto db = call.output("db", fits ? Dims{ends.element_count(), a_view.shape()[1], dy_view.shape()[1]} : Dims{},
                              a_view.dtype());
  call.run([&](const Context& context) { grouped_matmul_backward(context, db.view, dy_view, a_view, ends); });
  return db.array;
}

ops::matmul::gemv::Gate gate_of(nb::handle name) {
  using enum ops::matmul::gemv::Gate;
  if (name.is_none()) return none;
  const auto text = nb::cast<Name>(name);
  if (text == "silu") return silu;
  return text == "tanh" ? gelu_tanh : gelu;
}

// Gives the norm's result, or None, and then each layer's result.
nb::object call_linears(Array x, nb::handle weights, nb::handle biases, nb::handle scales, nb::handle gate,
                        Array norm_weight, float eps, float weight_offset, bool norm_is_last, Array residual,
                        Name backend) {
  namespace gemv = ops::matmul::gemv;
  Invocation call("linears", x, backend);
  const TensorView x_view = call.view("x", x);
  gemv::LinearsOptions options{.gate = gate_of(gate), .residual = call.view_unless_none("residual", residual)};
  const auto shape_for = [&](std::size_t i) {
    const Dims shape = call.view("weight", nb::object(weights[i])).shape();
    return shape.empty() ? shape : followed_by(without_last(x_view.shape(), 1), shape[0]);
  };
  nb::list results;
  results.append(nb::none());
  if (!norm_weight.is_none()) {
    const auto normed = call.output("normed", norm_is_last ? shape_for(0) : x_view.shape(), x_view.dtype());
    options.norm = {normed.view, call.view("the norm's weight", norm_weight), eps, weight_offset, norm_is_last};
    results[0] = normed.array;
  }
  std::vector<gemv::LayerViews> layers;
  for (std::size_t i = 0; i < nb::len(weights); ++i) {
    const TensorView weight = call.view("weight", nb::object(weights[i]));
    std::optional<Invocation::Output> out;
    if (i == 0 || options.gate == gemv::Gate::none) {
      out = call.output("out", shape_for(i), x_view.dtype());
      results.append(out->array);
    }
    layers.push_back({out ? out->view : layers[0].out, weight, call.view_unless_none("bias", nb::object(biases[i])),
                      call.view_unless_none("scales", nb::object(scales[i]))});
  }
  call.run([&](const Context& context) { gemv::linears(context, x_view, layers, options); });
  return results;
}

}  // namespace

void bind_matmul(nb::module_& module) {
  bind<call_matmul>(module, "matmul");
  bind<call_grouped>(module, "grouped_matmul");
  bind<call_grouped_into>(module, "grouped_matmul_into");
  bind<call_grouped_backward>(module, "grouped_matmul_backward");
  bind<call_linear>(module, "linear");
  bind<call_linears>(module, "linears");
  bind<call_matmul_into>(module, "matmul_into");
  bind<call_matmul_backward>(module, "matmul_backward");
  bind<call_add_product>(module, "add_product");
}

}  // namespace ridgeline::python
