#include <cstdint>

#include "binding/invocation.h"
#include "binding/ops.h"
#include "ops/moe/layer.h"
#include "ops/moe/route.h"
#include "ops/moe/training/frozen.h"
#include "ops/moe/training/passes.h"
#include "ops/mxfp4/binding.h"
#include "ridgeline/moe.h"
#include "ridgeline/moe_parallel.h"
#include "ridgeline/mxfp4.h"

namespace ridgeline::python {
namespace {

PackOptions pack_options(bool e4m3, nb::handle gate_order) {
  return {.activations = e4m3 ? DType::e4m3 : DType::bf16,
          .gate_order = choice_of<GateOrder>("moe", "gate_order", gate_order, "interleaved", "stacked")};
}

// Python holds packed storage as [experts, bytes].
TensorView flattened(const TensorView& storage) {
  const bool dense = storage.rank() == 2 && storage.strides()[1] == 1 &&
                     (storage.shape()[0] <= 1 || storage.strides()[0] == storage.shape()[1]);
  return dense ? TensorView(storage.data(), storage.dtype(), {storage.element_count()}) : storage;
}

std::int64_t call_packed_bytes(std::int64_t rows, std::int64_t columns, bool e4m3) {
  return packed_expert_bytes({1, rows, columns}, e4m3 ? DType::e4m3 : DType::bf16);
}

// Gives the encoding.
int call_pack_experts(Array storage, Array blocks, Array scales, bool e4m3, nb::handle gate_order, int least_encoding) {
  Invocation call("pack_experts", storage, "auto");
  const TensorView to = flattened(call.view("storage", storage));
  const Mxfp4View w{call.view("blocks", blocks), call.view("scales", scales)};
  PackOptions options = pack_options(e4m3, gate_order);
  options.least_encoding = least_encoding;
  int encoding = 0;
  call.run([&](const Context& context) { encoding = pack_experts(context, to, w, options).encoding; });
  return encoding;
}

void call_unpack_experts(Array storage, Array blocks, Array scales, bool e4m3, nb::handle gate_order, int encoding) {
  Invocation call("unpack_experts", storage, "auto");
  const TensorView from = flattened(call.view("storage", storage));
  const Mxfp4View w{call.view("blocks", blocks), call.view("scales", scales)};
  const PackedExperts packed{from, values_shape(w.blocks.shape()), pack_options(e4m3, gate_order), encoding};
  call.run([&](const Context& context) { unpack_experts(context, w, packed); });
}

nb::object call_moe_route(Array logits, nb::handle top_k, Name backend) {
  Invocation call("moe_route", logits, backend);
  const TensorView logits_view = call.view("logits", logits);
  const auto k = option_of<std::int64_t>("moe_route", "top_k", top_k);
  if (k < 1) fail<InvalidArgument>("moe_route: top_k is ", k, "; it must be at least 1");
  const Dims shape = followed_by(without_last(logits_view.shape(), 1), k);
  const auto ids = call.output("ids", shape, DType::int32);
  const auto weights = call.output("weights", shape, DType::fp32);
  call.run([&](const Context& context) { moe_route(context, ids.view, weights.view, logits_view); });
  return nb::make_tuple(ids.array, weights.array);
}

// Gives torch.topk's indices, and the softmax of its values.
nb::object call_route_as_topk(Array logits, std::int64_t top_k, nb::handle dtype, Name backend) {
  Invocation call("route_as_topk", logits, backend);
  const TensorView logits_view = call.view("logits", logits);
  const Dims shape = followed_by(without_last(logits_view.shape(), 1), top_k);
  const auto ids = call.output_of_ids("ids", shape);
  const auto weights = call.output("weights", shape, dtype);
  call.run([&](const Context& context) { ops::moe::route_as_topk(context, ids.view, weights.view, logits_view); });
  return nb::make_tuple(ids.array, weights.array);
}

nb::tuple call_moe_shard(std::int64_t experts, std::int64_t hidden, std::int64_t tp, std::int64_t ep,
                         std::int64_t rank) {
  const MoeShard shard = moe_shard({experts, hidden, tp, ep}, rank);
  return nb::make_tuple(shard.first_expert, shard.experts, shard.first_hidden, shard.hidden);
}

// Only packed weights have an encoding.
ExpertWeights weights_of(const TensorView& view, const Dims& shape, const PackOptions& options, nb::handle encoding) {
  if (encoding.is_none()) return view;
  return PackedExperts{flattened(view), shape, options, option_of<int>("moe", "encoding", encoding)};
}

// With logits or ids, the router is not used.
nb::object call_fused_moe(Array logits, Array residual, Array x, Array ids, Array weights, Array scale_x,
                          Array router_weight, Array router_bias, Array w1, Array b1, Array scale1, Array w2, Array b2,
                          Array scale2, std::int64_t expert_count, std::int64_t hidden, std::int64_t width,
                          nb::handle encoding1, nb::handle encoding2, bool e4m3, nb::handle gate_order, float alpha,
                          float limit, float linear_offset, std::int64_t top_k, std::int64_t first_expert,
                          nb::handle out_dtype, Name backend) {
  Invocation call("moe", x, backend);
  const TensorView x_view = call.view("x", x);
  const PackOptions packing = pack_options(e4m3, gate_order);
  const Experts experts{
      .w1 = weights_of(call.view("w1", w1), {expert_count, 2 * hidden, width}, packing, encoding1),
      .w2 = weights_of(call.view("w2", w2), {expert_count, width, hidden}, {packing.activations}, encoding2),
      .b1 = call.view_unless_none("b1", b1),
      .b2 = call.view_unless_none("b2", b2),
      .scale1 = call.view_unless_none("scale1", scale1),
      .scale2 = call.view_unless_none("scale2", scale2),
      .gate_order = packing.gate_order,
      .swiglu = {alpha, limit, linear_offset}};
  const auto out = call.output("out", x_view.shape(), out_dtype);
  if (ids.is_none() && logits.is_none()) {
    const TensorView router = call.view("router_weight", router_weight);
    const MoeOptions options{
        .top_k = top_k, .router_bias = call.view_unless_none("router_bias", router_bias), .first_expert = first_expert};
    call.run([&](const Context& context) { moe(context, out.view, x_view, router, experts, options); });
  } else {
    ops::moe::Fusion fusion{.logits = call.view_unless_none("logits", logits),
                            .top_k = top_k,
                            .residual = call.view_unless_none("residual", residual)};
    if (!fusion.logits) {
      fusion.ids = call.view_of_ids("expert_ids", ids);
      fusion.weights = call.view("expert_weights", weights);
    }
    const MoeExpertsOptions options{.scale_x = call.view_unless_none("scale_x", scale_x), .first_expert = first_expert};
    call.run(
        [&](const Context& context) { ops::moe::run_experts(context, out.view, x_view, experts, fusion, options); });
  }
  return out.array;
}

template <class... Arguments>
nb::object call_moe(Arguments... arguments) {
  return call_fused_moe(nb::none(), nb::none(), arguments...);
}

template <class... Arguments>
constexpr auto unfused(nb::object (* /*fused*/)(Array, Array, Arguments...)) {
  return call_moe<Arguments...>;
}

namespace training = ops::moe::training;

training::Gate gate_of(nb::handle order, float alpha, float limit, float linear_offset) {
  return {pack_options(/*e4m3=*/false, order).gate_order, {alpha, limit, linear_offset}};
}

// Gives the gradients of x and of the weights, or None for a call that it cannot take.
nb::object call_frozen_backward(Array dout, Array x, Array ids, Array weights, Array w1, Array b1, Array w2, Array b2,
                                std::int64_t hidden, nb::handle encoding1, nb::handle encoding2, nb::handle gate_order,
                                float alpha, float limit, float linear_offset, Name backend) {
  const char* const op = "moe_experts_backward";
  Invocation call(op, x, backend);
  const TensorView x_view = call.view("x", x);
  const TensorView first = call.view("w1", w1);
  const TensorView dout_view = call.view("dout", dout);
  const TensorView ids_view = call.view_of_ids("expert_ids", ids);
  const TensorView weights_view = call.view("expert_weights", weights);
  const std::int64_t count = first.shape()[0];
  const std::int64_t width = x_view.shape()[-1];
  const PackOptions packing = pack_options(/*e4m3=*/false, gate_order);
  const Experts experts{.w1 = weights_of(first, {count, 2 * hidden, width}, packing, encoding1),
                        .w2 = weights_of(call.view("w2", w2), {count, width, hidden}, {}, encoding2),
                        .b1 = call.view_unless_none("b1", b1),
                        .b2 = call.view_unless_none("b2", b2),
                        .gate_order = packing.gate_order,
                        .swiglu = {alpha, limit, linear_offset}};
  const auto dx = call.output_like("dx", x_view);
  const auto dweights = call.output("dweights", weights_view.shape(), DType::fp32);
  bool taken = false;
  call.run([&](const Context& context) {
    const auto problem =
        ops::moe::checked_experts(op, context.device, dx.view, x_view, ids_view, weights_view, experts, {});
    taken = training::try_frozen_backward(context, problem, dout_view, static_cast<float*>(dweights.view.data()));
  });
  return taken ? nb::object(nb::make_tuple(dx.array, dweights.array)) : nb::none();
}

nb::object call_sort(Array ids, Array weights, std::int64_t experts) {
  Invocation call("moe_experts", ids, "auto");
  const TensorView ids_view = call.view("expert_ids", ids);
  const TensorView weights_view = call.view("expert_weights", weights);
  const auto tokens = call.output("tokens", {ids_view.element_count()}, DType::int32);
  const auto factors = call.output("factors", {ids_view.element_count()}, DType::fp32);
  const auto places = call.output_like("places", ids_view);
  const auto ends = call.output("ends", {experts}, DType::int32);
  call.run([&](const Context& context) {
    training::sort(context, {tokens.view, factors.view, places.view, ends.view},
                   {.ids = ids_view, .weights = static_cast<const float*>(weights_view.data())});
  });
  return nb::make_tuple(tokens.array, factors.array, places.array, ends.array);
}

nb::object call_unsort(Array by_row, Array places) {
  Invocation call("moe_experts_backward", by_row, "auto");
  const TensorView from = call.view("dweights", by_row);
  const TensorView places_view = call.view("expert_ids", places);
  const auto out = call.output("out", places_view.shape(), DType::fp32);
  call.run([&](const Context& context) { training::unsort(context, out.view, from, places_view); });
  return out.array;
}

nb::object call_gate(Array both, nb::handle order, float alpha, float limit, float linear_offset) {
  Invocation call("moe_experts", both, "auto");
  const TensorView from = call.view("both", both);
  const training::Gate gate = gate_of(order, alpha, limit, linear_offset);
  const auto hidden = call.output("hidden", {from.shape()[0], from.shape()[1] / 2}, from.dtype());
  call.run([&](const Context& context) { training::gate(context, hidden.view, from, gate); });
  return hidden.array;
}

nb::object call_gate_backward(Array dhidden, Array both, Array weights, nb::handle order, float alpha, float limit,
                              float linear_offset) {
  Invocation call("moe_experts_backward", dhidden, "auto");
  const TensorView dhidden_view = call.view("dhidden", dhidden);
  const TensorView both_view = call.view("both", both);
  const TensorView weights_view = call.view("expert_weights", weights);
  const training::Gate gate = gate_of(order, alpha, limit, linear_offset);
  const auto dboth = call.output_like("dboth", both_view);
  const auto weighted = call.output_like("weighted", dhidden_view);
  const auto dweights = call.output_like("dweights", weights_view);
  call.run([&](const Context& context) {
    training::gate_backward(context, {dboth.view, weighted.view, dweights.view}, dhidden_view, both_view, weights_view,
                            gate);
  });
  return nb::make_tuple(dboth.array, weighted.array, dweights.array);
}

nb::object call_widen(Array storage, std::int64_t rows, std::int64_t columns, nb::handle gate_order, int encoding) {
  Invocation call("moe_experts", storage, "auto");
  const TensorView from = call.view("a weight", storage);
  const PackedExperts packed{
      flattened(from), {from.shape()[0], rows, columns}, pack_options(/*e4m3=*/false, gate_order), encoding};
  const auto out = call.output("out", packed.shape, DType::bf16);
  call.run([&](const Context& context) { training::widen(context, out.view, packed); });
  return out.array;
}

nb::object call_combine(Array rows, Array places, Array weights) {
  Invocation call("moe_experts", rows, "auto");
  const TensorView from = call.view("x", rows);
  const TensorView places_view = call.view("expert_ids", places);
  const auto weights_view = call.view_unless_none("expert_weights", weights);
  const auto out = call.output("out", {places_view.shape()[0], from.shape()[1]}, from.dtype());
  call.run([&](const Context& context) { training::combine(context, out.view, from, places_view, weights_view); });
  return out.array;
}

}  // namespace

void bind_moe(nb::module_& module) {
  bind<call_packed_bytes>(module, "packed_expert_bytes");
  bind<call_pack_experts>(module, "pack_experts");
  bind<call_unpack_experts>(module, "unpack_experts");
  bind<call_moe_route>(module, "moe_route");
  bind<call_route_as_topk>(module, "route_as_topk");
  bind<call_moe_shard>(module, "moe_shard");
  bind<unfused(call_fused_moe)>(module, "moe");
  bind<call_fused_moe>(module, "fused_moe");
  bind<call_frozen_backward>(module, "moe_frozen_backward");
  bind<call_sort>(module, "moe_sort");
  bind<call_unsort>(module, "moe_unsort");
  bind<call_gate>(module, "moe_gate");
  bind<call_gate_backward>(module, "moe_gate_backward");
  bind<call_widen>(module, "widen_experts");
  bind<call_combine>(module, "moe_combine");
}

}  // namespace ridgeline::python
