// Each gives None where its kernel does not take the call.
#include "binding/invocation.h"
#include "binding/ops.h"
#include "ops/gated/gemms.h"
#include "ops/matmul/grouped/gathering.h"
#include "runtime/portable.h"

namespace ridgeline::python {
namespace {

namespace gated = ops::gated;
using Output = std::optional<Invocation::Output>;

std::optional<TensorView> view_of(const Output& output) { return output ? std::optional(output->view) : std::nullopt; }
nb::object array_of(const Output& output) { return output ? output->array : nb::none(); }

gated::Gate gate_of(nb::handle order, float alpha, float limit, float linear_offset) {
  return {choice_of<GateOrder>("moe_experts", "gate_order", order, "interleaved", "stacked"),
          {alpha, limit, linear_offset}};
}

std::optional<gated::Routing> routing_of(Invocation& call, Array ends, Array tokens) {
  if (ends.is_none()) return std::nullopt;
  return gated::Routing{call.view("offsets", ends), call.view_of_ids("tokens", tokens)};
}

std::array<TensorView, 2> pair_of(Invocation& call, const char* name, nb::handle pair) {
  return {call.view(name, nb::object(pair[0])), call.view(name, nb::object(pair[1]))};
}

nb::object call_forward(Array x, nb::handle weights, nb::handle biases, Array ends, Array tokens, bool keeps_both,
                        nb::handle order, float alpha, float limit, float linear_offset, Name backend) {
  Invocation call("gated_matmul", x, backend);
  const TensorView x_view = call.view("x", x);
  const auto matrices = pair_of(call, "weight", weights);
  const auto vectors = biases.is_none() ? std::nullopt : std::optional(pair_of(call, "bias", biases));
  const auto routing = routing_of(call, ends, tokens);
  const gated::Gate gate = gate_of(order, alpha, limit, linear_offset);
  const std::int64_t rows = (routing ? routing->tokens : x_view).shape()[0];
  const std::int64_t columns = matrices[0].shape()[-2];
  const auto hidden = call.output("hidden", {rows, columns}, x_view.dtype());
  Output both;
  if (keeps_both) both = call.output("both", {rows, 2 * columns}, x_view.dtype());
  bool ran = false;
  call.run([&](const Context& context) {
    ran = gated::try_forward(context, {hidden.view, view_of(both), x_view, matrices, vectors}, gate, routing);
  });
  return ran ? nb::object(nb::make_tuple(hidden.array, array_of(both))) : nb::none();
}

nb::object call_backward(Array dy, Array weight, Array both, Array factors, Array ends, Array tokens, bool weighs,
                         nb::handle order, float alpha, float limit, float linear_offset, Name backend) {
  Invocation call("gated_matmul_backward", dy, backend);
  const std::array views{call.view("dy", dy), call.view("weight", weight), call.view("both", both)};
  const auto factors_view = call.view_unless_none("expert_weights", factors);
  const auto routing = routing_of(call, ends, tokens);
  const gated::Gate gate = gate_of(order, alpha, limit, linear_offset);
  const std::int64_t rows = views[2].shape()[0];
  const std::int64_t columns = views[1].shape()[-1];
  const auto dboth = call.output_like("dboth", views[2]);
  Output weighted, dfactors;
  if (weighs) weighted = call.output("weighted", {rows, columns}, views[2].dtype());
  if (factors_view) dfactors = call.output("dfactors", {ceil_div(columns, gated::kColumnsOfAPart), rows}, DType::fp32);
  bool ran = false;
  call.run([&](const Context& context) {
    ran = gated::try_backward(
        context, {dboth.view, view_of(weighted), view_of(dfactors), views[0], views[1], views[2], factors_view}, gate,
        routing);
  });
  return ran ? nb::object(nb::make_tuple(dboth.array, array_of(weighted), array_of(dfactors))) : nb::none();
}

nb::object call_gathering_backward(Array dy, Array a, Array ends, Array tokens, bool gathers_dy, Name backend) {
  Invocation call("grouped_matmul_backward", a, backend);
  const std::array views{call.view("a", a), call.view("dy", dy), call.view("offsets", ends),
                         call.view_of_ids("tokens", tokens)};
  const auto db = call.output("db", {views[2].shape()[0], views[0].shape()[1], views[1].shape()[1]}, views[0].dtype());
  bool ran = false;
  call.run([&](const Context& context) {
    ran = ops::matmul::grouped::try_gathering_backward(context, db.view, views[1], views[0], views[2], views[3],
                                                       gathers_dy);
  });
  return ran ? db.array : nb::none();
}

}  // namespace

void bind_gated(nb::module_& module) {
  bind<call_forward>(module, "gated_matmul");
  bind<call_backward>(module, "gated_matmul_backward");
  bind<call_gathering_backward>(module, "gathering_matmul_backward");
}

}  // namespace ridgeline::python
