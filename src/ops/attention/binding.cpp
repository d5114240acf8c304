// Offsets make a call a packed one.
#include <cstdint>
#include <utility>

#include "binding/invocation.h"
#include "binding/ops.h"
#include "ops/attention/decode/append.h"
#include "ridgeline/attention.h"
#include "ridgeline/attention_decode.h"
#include "runtime/elements.h"

namespace ridgeline::python {
namespace {

// Empty for a q of another rank, which leaves the op to say why.
Dims lse_shape(const Dims& q, bool packed) {
  if (q.size() != (packed ? 3 : 4)) return {};
  return packed ? Dims{q[1], q[0]} : Dims{q[0], q[1], q[2]};
}

// Of q's shape, but for v's dim.
TensorView like_out(const TensorView& q, const TensorView& v) {
  Dims shape = q.shape();
  if (!shape.empty() && v.rank() > 0) shape[-1] = v.shape()[-1];
  return {q.data(), q.dtype(), shape, q.strides()};
}

// What a forward op returns: out, or out and lse. It makes an out unless it is given one.
struct Results {
  Results(Invocation& call, Array given, const TensorView& like, nb::handle dtype, bool packed, bool with_lse)
      : out(given.is_none() ? call.output_ordered_like("out", like, dtype)
                            : Invocation::Output{nb::borrow(given), call.view_of_out(given)}) {
    if (with_lse) lse = call.output("lse", lse_shape(like.shape(), packed), DType::fp32);
  }

  std::optional<TensorView> lse_view() const { return lse ? std::optional(lse->view) : std::nullopt; }
  nb::object arrays() const { return lse ? nb::make_tuple(out.array, lse->array) : out.array; }

  Invocation::Output out;
  std::optional<Invocation::Output> lse;
};

ScoreOptions score_options(Invocation& call, const char* op, Array alibi_slopes, nb::handle left, nb::handle right,
                           nb::handle softcap) {
  return {option_unless_none<std::int64_t>(op, "the window's left side", left),
          option_unless_none<std::int64_t>(op, "the window's right side", right),
          option_unless_none<float>(op, "softcap", softcap), call.view_unless_none("alibi_slopes", alibi_slopes)};
}

ScoreOptions with_mask_and_dropout(ScoreOptions options, Invocation& call, const char* op, Array mask,
                                   nb::handle dropout, Array seed) {
  if (!mask.is_none()) options.mask = call.view_of_mask("attn_mask", mask);
  options.dropout = option_of<float>(op, "dropout_p", dropout);
  options.dropout_seed = call.view_unless_none("dropout_seed", seed);
  return options;
}

struct Operands {
  Operands(Invocation& call, Array q_array, Array k_array, Array v_array, Array q_offsets_array, Array k_offsets_array)
      : q(call.view("q", q_array)), k(call.view("k", k_array)), v(call.view("v", v_array)) {
    if (q_offsets_array.is_none()) return;
    offsets.emplace(call.view("q_offsets", q_offsets_array), call.view("k_offsets", k_offsets_array));
  }

  TensorView q, k, v;
  std::optional<std::pair<TensorView, TensorView>> offsets;
};

// Only the backward pass reads `deterministic`.
nb::object call_attention(Array out, bool with_lse, Array q, Array k, Array v, Array q_offsets, Array k_offsets,
                          Array sinks, Array alibi_slopes, Array mask, Array seed, Array scale_q, Array scale_k,
                          Array scale_v, Array pages, nb::handle causal, nb::handle scale, nb::handle window,
                          nb::handle left, nb::handle right, nb::handle softcap, nb::handle dropout,
                          nb::handle deterministic, nb::handle out_dtype, Name backend) {
  const char* const op = q_offsets.is_none() ? "attention" : "attention_packed";
  Invocation call(op, q, backend);
  const Operands in(call, q, k, v, q_offsets, k_offsets);
  option_unless_none<bool>(op, "deterministic", deterministic);
  const DType usual = is_fp8(in.q.dtype()) ? DType::bf16 : in.q.dtype();
  const nb::handle dtype = out_dtype.is_none() ? call.dtype(usual) : out_dtype;
  const Results results(call, out, like_out(in.q, in.v), dtype, in.offsets.has_value(), with_lse);
  const AttentionOptions options{
      .causal = option_of<bool>(op, "causal", causal),
      .scale = option_unless_none<float>(op, "scale", scale),
      .window = option_unless_none<std::int64_t>(op, "window", window),
      .sinks = call.view_unless_none("sinks", sinks),
      .lse = results.lse_view(),
      .scale_q = call.view_unless_none("scale_q", scale_q),
      .scale_k = call.view_unless_none("scale_k", scale_k),
      .scale_v = call.view_unless_none("scale_v", scale_v),
      .score = with_mask_and_dropout(score_options(call, op, alibi_slopes, left, right, softcap), call, op, mask,
                                     dropout, seed),
      .pages = call.view_unless_none("pages", pages)};
  call.run([&](const Context& context) {
    if (in.offsets) {
      attention_packed(context, results.out.view, in.q, in.k, in.v, in.offsets->first, in.offsets->second, options);
    } else {
      attention(context, results.out.view, in.q, in.k, in.v, options);
    }
  });
  return results.arrays();
}

// A gradient that is not wanted is empty, since a torch op always returns the same number of tensors.
nb::object call_attention_backward(Array dout, Array dlse, Array out, Array lse, Array q, Array k, Array v,
                                   Array q_offsets, Array k_offsets, Array sinks, Array alibi_slopes, Array mask,
                                   Array seed, bool causal, nb::handle scale, nb::handle window, nb::handle left,
                                   nb::handle right, nb::handle softcap, nb::handle dropout, bool deterministic,
                                   bool learns_sinks, bool learns_mask, Name backend) {
  const char* const op = q_offsets.is_none() ? "attention_backward" : "attention_packed_backward";
  Invocation call(op, dout, backend);
  const TensorView dout_view = call.view("dout", dout);
  const TensorView out_view = call.view("out", out);
  const TensorView lse_view = call.view("lse", lse);
  const Operands in(call, q, k, v, q_offsets, k_offsets);
  const AttentionBackwardOptions options{
      .causal = causal,
      .scale = option_unless_none<float>(op, "scale", scale),
      .window = option_unless_none<std::int64_t>(op, "window", window),
      .sinks = call.view_unless_none("sinks", sinks),
      .dlse = call.view_unless_none("dlse", dlse),
      .deterministic = deterministic,
      .score = with_mask_and_dropout(score_options(call, op, alibi_slopes, left, right, softcap), call, op, mask,
                                     dropout, seed)};
  const auto dq = call.output_ordered_like("dq", in.q, call.dtype(in.q.dtype()));
  const auto dk = call.output_ordered_like("dk", in.k, call.dtype(in.k.dtype()));
  const auto dv = call.output_ordered_like("dv", in.v, call.dtype(in.v.dtype()));
  AttentionGradients gradients{dq.view, dk.view, dv.view};
  const auto if_wanted = [&](const char* name, bool wanted, const std::optional<TensorView>& of,
                             std::optional<TensorView>& view) {
    auto gradient = wanted ? call.output_like(name, of.value()) : call.output(name, Dims{0}, DType::fp32);
    if (wanted) view = gradient.view;
    return gradient;
  };
  const auto dsinks = if_wanted("dsinks", learns_sinks, options.sinks, gradients.dsinks);
  const auto dmask = if_wanted("dmask", learns_mask, options.score.mask, gradients.dmask);
  call.run([&](const Context& context) {
    if (in.offsets) {
      attention_packed_backward(context, gradients, dout_view, out_view, lse_view, in.q, in.k, in.v, in.offsets->first,
                                in.offsets->second, options);
    } else {
      attention_backward(context, gradients, dout_view, out_view, lse_view, in.q, in.k, in.v, options);
    }
  });
  return nb::make_tuple(dq.array, dk.array, dv.array, dsinks.array, dmask.array);
}

AttentionDecodeOptions decode_options(Invocation& call, const char* op, Array scale_k, Array scale_v, Array sinks,
                                      Array starts, Array alibi_slopes, nb::handle causal, nb::handle scale,
                                      nb::handle window, nb::handle left, nb::handle right, nb::handle softcap) {
  return {.scale = option_unless_none<float>(op, "scale", scale),
          .window = option_unless_none<std::int64_t>(op, "window", window),
          .sinks = call.view_unless_none("sinks", sinks),
          .starts = call.view_unless_none("starts", starts),
          .causal = option_of<bool>(op, "causal", causal),
          .scale_k = call.view_unless_none("scale_k", scale_k),
          .scale_v = call.view_unless_none("scale_v", scale_v),
          .score = score_options(call, op, alibi_slopes, left, right, softcap)};
}

nb::object call_attention_decode(Array out, bool with_lse, Array q, Array k_cache, Array v_cache, Array lengths,
                                 Array pages, Array scale_k, Array scale_v, Array sinks, Array starts,
                                 Array alibi_slopes, nb::handle causal, nb::handle scale, nb::handle window,
                                 nb::handle left, nb::handle right, nb::handle softcap, Name backend) {
  const char* const op = "attention_decode";
  Invocation call(op, q, backend);
  const TensorView q_view = call.view("q", q);
  const TensorView k_view = call.view("k_cache", k_cache);
  const TensorView v_view = call.view("v_cache", v_cache);
  const TensorView lengths_view = call.view("lengths", lengths);
  const Results results(call, out, like_out(q_view, v_view), call.dtype(q_view.dtype()), /*packed=*/false, with_lse);
  auto options = decode_options(call, op, scale_k, scale_v, sinks, starts, alibi_slopes, causal, scale, window, left,
                                right, softcap);
  options.pages = call.view_unless_none("pages", pages);
  options.lse = results.lse_view();
  call.run([&](const Context& context) {
    attention_decode(context, results.out.view, q_view, k_view, v_view, lengths_view, options);
  });
  return results.arrays();
}

// For a model, which wants the result as [batch, queries, heads, dim].
nb::object call_decode_heads(Array q, Array k_cache, Array v_cache, Array lengths, Array starts, Array sinks,
                             nb::handle scale, nb::handle window, nb::handle softcap, Name backend) {
  const char* const op = "attention_decode";
  Invocation call(op, q, backend);
  const TensorView q_view = call.view("q", q);
  const TensorView k_view = call.view("k_cache", k_cache);
  const TensorView v_view = call.view("v_cache", v_cache);
  const TensorView lengths_view = call.view("lengths", lengths);
  if (q_view.rank() != 4 || k_view.dtype() != q_view.dtype()) return nb::none();
  const auto swapped = [](const Dims& dims) { return Dims{dims[0], dims[2], dims[1], dims[3]}; };
  const Dims shape = like_out(q_view, v_view).shape();
  const auto out = call.output("out", swapped(shape), q_view.dtype());
  const TensorView heads(out.view.data(), q_view.dtype(), shape, swapped(out.view.strides()));
  const nb::handle none = Py_None;
  const auto options =
      decode_options(call, op, none, none, sinks, starts, none, Py_True, scale, window, none, none, softcap);
  call.run(
      [&](const Context& context) { attention_decode(context, heads, q_view, k_view, v_view, lengths_view, options); });
  return out.array;
}

// From a tuple of its fields.
ops::attention::decode::NewHeads new_heads_of(Invocation& call, nb::handle fields) {
  const auto view = [&](const char* name, int i) { return call.view_unless_none(name, nb::object(fields[i])); };
  return {call.view_of_out(nb::object(fields[0])),
          call.view("x", nb::object(fields[1])),
          view("weight", 2),
          nb::cast<float>(fields[3]),
          nb::cast<float>(fields[4]),
          view("cos", 5),
          view("sin", 6),
          nb::cast<bool>(fields[7]),
          nb::cast<std::int64_t>(fields[8])};
}

ops::attention::decode::NewToken new_token_of(Invocation& call, Array count, int first, nb::handle q, nb::handle k,
                                              nb::handle v) {
  const TensorView count_view = call.view_of_ids("count", count);
  return {q.is_none() ? std::nullopt : std::optional(new_heads_of(call, q)), new_heads_of(call, k),
          new_heads_of(call, v), count_view, first};
}

void call_append(Array count, int first, nb::handle q, nb::handle k, nb::handle v, Name backend) {
  Invocation call("append", count, backend);
  const auto token = new_token_of(call, count, first, q, k, v);
  call.run([&](const Context& context) { append(context, token); });
}

nb::object call_append_and_attend(Array count, int first, nb::handle q, nb::handle k, nb::handle v, Array lengths,
                                  Array scale_k, Array scale_v, Array sinks, Array starts, Array alibi_slopes,
                                  nb::handle causal, nb::handle scale, nb::handle window, nb::handle left,
                                  nb::handle right, nb::handle softcap, Name backend) {
  const char* const op = "append_and_attend";
  Invocation call(op, count, backend);
  const auto token = new_token_of(call, count, first, q, k, v);
  const TensorView lengths_view = call.view("lengths", lengths);
  const auto out = call.output_like("out", like_out(token.q.value().out, token.v.out));
  const auto options = decode_options(call, op, scale_k, scale_v, sinks, starts, alibi_slopes, causal, scale, window,
                                      left, right, softcap);
  call.run([&](const Context& context) { append_and_attend(context, out.view, token, lengths_view, options); });
  return out.array;
}

}  // namespace

void bind_attention(nb::module_& module) {
  bind<call_attention>(module, "attention");
  bind<call_attention_backward>(module, "attention_backward");
  bind<call_attention_decode>(module, "attention_decode");
  bind<call_decode_heads>(module, "decode_heads");
  bind<call_append>(module, "append");
  bind<call_append_and_attend>(module, "append_and_attend");
}

}  // namespace ridgeline::python
