#include "ops/attention/check/workload.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "runtime/elements.h"
#include "runtime/text.h"

namespace ridgeline::workloads {
namespace {

TensorSpec matrices(const char* name, const AttentionSpec& spec, std::int64_t heads, std::int64_t length) {
  if (spec.packed()) return {name, spec.dtype, {length, heads, spec.dim}, spec.layout};
  TensorSpec tensor{name, spec.dtype, {spec.batch, heads, length, spec.dim}, spec.layout};
  const std::int64_t token = (heads + spec.spare_heads) * spec.dim;
  if (spec.heads_inside) tensor.layout.strides = {std::max<std::int64_t>(length, 1) * token, spec.dim, token, 1};
  return tensor;
}

TensorSpec like_q(const char* name, const AttentionSpec& spec) {
  return matrices(name, spec, spec.heads, spec.queries);
}
TensorSpec like_k(const char* name, const AttentionSpec& spec) {
  return matrices(name, spec, spec.kv_heads, spec.keys);
}

TensorSpec like_lse(const char* name, const AttentionSpec& spec) {
  return {name, DType::fp32,
          spec.packed() ? Dims{spec.heads, spec.queries} : Dims{spec.batch, spec.heads, spec.queries}};
}

}  // namespace

std::string text_of(const AttentionSpec& spec) {
  std::string text = concat(spec.dtype, " q ", like_q("", spec).shape, " k ", like_k("", spec).shape);
  if (spec.packed())
    text += fmt::format(", q_offsets {}, k_offsets {}", fmt::join(spec.q_offsets, " "), fmt::join(spec.k_offsets, " "));
  if (spec.causal) text += ", causal";
  text += text_of_options(spec);
  if (is_fp8(spec.dtype)) text += concat(", out ", spec.fp8_out, spec.scale_each_head ? ", a scale for each head" : "");
  if (spec.deterministic) text += ", deterministic";
  if (spec.dominant) text += concat(", key ", spec.dominant->index, " ahead by ", spec.dominant->gap);
  return text + concat(", deviation ", spec.deviation);
}

AttentionWorkload::AttentionWorkload(AttentionSpec spec) : spec_(std::move(spec)) {
  declare_inputs();
  const bool fp8 = is_fp8(spec_.dtype);
  if (spec_.pass != AttentionPass::backward) {
    TensorSpec out = like_q("out", spec_);
    if (fp8) out.dtype = spec_.fp8_out;
    // The weights are e4m3 with either fp8 dtype.
    out_ = declare_output(out, &AttentionReference::out,
                          fp8 ? tolerance_of(DType::e4m3) : 3 * tolerance_of(spec_.dtype), 8 * spec_.keys);
  }
  if (spec_.pass != AttentionPass::forward) {
    declare_backward();
  } else if (spec_.lse) {
    // Tensor cores sum the scores of fp8 inputs to about 14 bits.
    lse_ = declare_output(like_lse("lse", spec_), &AttentionReference::lse,
                          fp8 ? tolerance_of(DType::fp16) : 3 * tolerance_of(DType::fp32), 4 * spec_.keys * spec_.dim);
  }
}

void AttentionWorkload::declare_inputs() {
  inputs_.q = &add_input(like_q("q", spec_), {.deviation = spec_.deviation});
  inputs_.k = &add_input(like_k("k", spec_), {.deviation = spec_.deviation});
  inputs_.v = &add_input(like_k("v", spec_), {.mean = spec_.dominant ? 1.0 : 0.0});
  // About as large as the log of the other weights' sum, or a kernel could lose a sink within the bound.
  if (spec_.sinks) inputs_.sinks = &add_input({"sinks", *spec_.sinks, {spec_.heads}}, {.mean = 4, .deviation = 2});
  if (is_fp8(spec_.dtype)) {
    const auto scale = [&](const char* name, std::int64_t heads) {
      return &add_input({name, DType::fp32, {spec_.scale_each_head ? heads : 1}},
                        {.mean = 1, .deviation = spec_.dominant ? 0 : 0.2});
    };
    inputs_.scale_q = scale("scale_q", spec_.heads);
    inputs_.scale_k = scale("scale_k", spec_.kv_heads);
    inputs_.scale_v = scale("scale_v", spec_.kv_heads);
  }
  if (spec_.packed()) {
    q_offsets_ = &add_input({"q_offsets", DType::int32, {std::ssize(spec_.q_offsets)}});
    k_offsets_ = &add_input({"k_offsets", DType::int32, {std::ssize(spec_.k_offsets)}});
  }
}

void AttentionWorkload::declare_backward() {
  inputs_.dout = &add_input(like_q("dy", spec_));
  if (spec_.lse) inputs_.dlse = &add_input(like_lse("dlse", spec_));
  inputs_.out = &add_intermediate(like_q("out", spec_));
  inputs_.lse = &add_intermediate(like_lse("lse", spec_));
  const double tolerance = 3 * tolerance_of(spec_.dtype);
  const std::int64_t key_terms = 16 * spec_.queries * spec_.heads / std::max<std::int64_t>(spec_.kv_heads, 1);
  dq_ = declare_output(like_q("dq", spec_), &AttentionReference::dq, tolerance, 16 * spec_.keys);
  dk_ = declare_output(like_k("dk", spec_), &AttentionReference::dk, tolerance, key_terms);
  dv_ = declare_output(like_k("dv", spec_), &AttentionReference::dv, tolerance, key_terms);
  if (spec_.sinks)
    dsinks_ = declare_output({"dsinks", *spec_.sinks, {spec_.heads}}, &AttentionReference::dsinks,
                             3 * tolerance_of(*spec_.sinks), 1);
}

const GuardedTensor* AttentionWorkload::declare_output(TensorSpec tensor, RowFunction row, double tolerance,
                                                       std::int64_t terms) {
  const Reference reference = row_by_row(
      [this, row](std::int64_t index, std::span<double> values) { return (reference_.*row)(index, values); });
  return &add_output(std::move(tensor), {reference, tolerance, terms});
}

// Through the first dimension, where q undoes the scale of 1 / 8.
void AttentionWorkload::plant(const DominantKey& key) {
  const auto set = [&](GuardedTensor& tensor, const Run& run, double value) {
    fill_values(tensor.host_view().data(), tensor.dtype(), run, {.mean = value, .deviation = 0}, 0);
    tensor.upload();
  };
  set(*inputs_.q, {0, spec_.dim, spec_.queries}, 8);
  set(*inputs_.k, {0, spec_.dim, spec_.keys}, 0);
  set(*inputs_.k, {key.index * spec_.dim, 1, 1}, key.gap);
  set(*inputs_.v, {key.index * spec_.dim, 2, spec_.dim / 2}, 3);
}

void AttentionWorkload::finish_inputs() {
  if (spec_.dominant) plant(*spec_.dominant);
  if (spec_.packed()) {
    for (const auto& [tensor, offsets] : {std::pair{q_offsets_, &spec_.q_offsets}, {k_offsets_, &spec_.k_offsets}}) {
      std::ranges::copy(*offsets, tensor->host_data<int>());
      tensor->upload();
    }
  }
  if (inputs_.out == nullptr) return;
  run_forward({.device = inputs_.out->device()}, *inputs_.out, inputs_.lse);
  inputs_.out->download();
  inputs_.lse->download();
}

void AttentionWorkload::run_forward(const Context& context, const GuardedTensor& out, const GuardedTensor* lse) const {
  const AttentionOptions options{spec_.causal,
                                 spec_.scale,
                                 spec_.window,
                                 view_if_present(inputs_.sinks),
                                 view_if_present(lse),
                                 view_if_present(inputs_.scale_q),
                                 view_if_present(inputs_.scale_k),
                                 view_if_present(inputs_.scale_v)};
  const TensorView q = inputs_.q->view();
  const TensorView k = inputs_.k->view();
  const TensorView v = inputs_.v->view();
  if (!spec_.packed()) return attention(context, out.view(), q, k, v, options);
  attention_packed(context, out.view(), q, k, v, q_offsets_->view(), k_offsets_->view(), options);
}

void AttentionWorkload::run_backward(const Context& context, const GuardedTensor& out) const {
  const AttentionGradients gradients{dq_->view(), dk_->view(), dv_->view(), view_if_present(dsinks_)};
  const AttentionBackwardOptions options{
      spec_.causal,       spec_.scale, spec_.window, view_if_present(inputs_.sinks), view_if_present(inputs_.dlse),
      spec_.deterministic};
  const TensorView dout = inputs_.dout->view();
  const TensorView lse = inputs_.lse->view();
  const TensorView q = inputs_.q->view();
  const TensorView k = inputs_.k->view();
  const TensorView v = inputs_.v->view();
  if (!spec_.packed()) return attention_backward(context, gradients, dout, out.view(), lse, q, k, v, options);
  attention_packed_backward(context, gradients, dout, out.view(), lse, q, k, v, q_offsets_->view(), k_offsets_->view(),
                            options);
}

void AttentionWorkload::run(const Context& context) const {
  if (spec_.pass == AttentionPass::forward) return run_forward(context, *out_, lse_);
  if (spec_.pass == AttentionPass::backward) return run_backward(context, *inputs_.out);
  Context forward = context;
  forward.kernel = {};  // a forced kernel is the backward pass's
  run_forward(forward, *out_, inputs_.lse);
  run_backward(context, *out_);
}

// The usual count: two GEMMs forward and five backward. A causal mask halves it, and nothing else is allowed for.
double AttentionWorkload::flops() const {
  const int products = (spec_.pass == AttentionPass::backward ? 0 : 2) + (spec_.pass == AttentionPass::forward ? 0 : 5);
  const auto keys = static_cast<double>(spec_.keys);
  const auto queries = static_cast<double>(spec_.queries);
  // The area of a causal mask, for the queries that line up with the first `end` keys.
  const auto area = [&](double end) {
    const double ramp = std::clamp(end, 0.0, static_cast<double>(spec_.window.value_or(spec_.keys)));
    return ramp * (end - (ramp / 2));
  };
  const double seen = spec_.causal && queries > 0 ? (area(keys) - area(keys - queries)) / queries : keys;
  return 2 * products * static_cast<double>(inputs_.q->element_count()) * seen;
}

}  // namespace ridgeline::workloads
