#include "ops/attention/check/workload.h"

#include <algorithm>
#include <utility>

#include "runtime/elements.h"

namespace ridgeline::workloads {
namespace {

TensorSpec matrices(const char* name, const AttentionSpec& spec, const Dims& shape) {
  TensorSpec tensor{name, spec.dtype, shape, spec.layout};
  if (shape.size() == 3 || !spec.heads_inside) return tensor;
  const std::int64_t token = (shape[1] + spec.spare_heads) * shape[3];
  tensor.layout.strides = {std::max<std::int64_t>(shape[2], 1) * token, shape[3], token, 1};
  return tensor;
}

Dims shape_of(const AttentionSpec& spec, std::int64_t heads, std::int64_t length, std::int64_t dim) {
  return spec.packed() ? Dims{length, heads, dim} : Dims{spec.batch, heads, length, dim};
}

TensorSpec of_queries(const char* name, const AttentionSpec& spec, std::int64_t dim) {
  return matrices(name, spec, shape_of(spec, spec.heads, spec.queries, dim));
}
TensorSpec of_keys(const char* name, const AttentionSpec& spec, std::int64_t dim) {
  return matrices(name, spec, shape_of(spec, spec.kv_heads, spec.keys, dim));
}

std::int64_t length_in(const std::vector<int>& offsets, std::int64_t sequence) {
  return offsets.at(sequence + 1) - offsets.at(sequence);
}

TensorSpec like_lse(const char* name, const AttentionSpec& spec) {
  return {name, DType::fp32,
          spec.packed() ? Dims{spec.heads, spec.queries} : Dims{spec.batch, spec.heads, spec.queries}};
}

}  // namespace

AttentionWorkload::AttentionWorkload(AttentionSpec spec) : spec_(std::move(spec)) {
  declare_inputs();
  const bool fp8 = is_fp8(spec_.dtype);
  if (spec_.pass != AttentionPass::backward) {
    TensorSpec out = of_queries("out", spec_, spec_.v_dim);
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
  inputs_.q = &add_input(of_queries("q", spec_, spec_.dim), {.deviation = spec_.deviation});
  declare_keys();
  // About as large as the log of the other weights' sum, or a kernel could lose a sink within the bound.
  if (spec_.sinks) inputs_.sinks = &add_input({"sinks", *spec_.sinks, {spec_.heads}}, {.mean = 4, .deviation = 2});
  if (is_fp8(inputs_.k->dtype())) {
    const auto scale = [&](const char* name, std::int64_t heads) {
      return &add_input({name, DType::fp32, {spec_.scale_each_head ? heads : 1}},
                        {.mean = 1, .deviation = spec_.dominant ? 0 : 0.2});
    };
    if (is_fp8(spec_.dtype)) inputs_.scale_q = scale("scale_q", spec_.heads);
    inputs_.scale_k = scale("scale_k", spec_.kv_heads);
    inputs_.scale_v = scale("scale_v", spec_.kv_heads);
  }
  if (spec_.packed()) {
    q_offsets_ = &add_input({"q_offsets", DType::int32, {std::ssize(spec_.q_offsets)}});
    k_offsets_ = &add_input({"k_offsets", DType::int32, {std::ssize(spec_.k_offsets)}});
  }
  if (spec_.paged()) pages_ = &add_input({"pages", DType::int32, inputs_.cache.table_shape(), spec_.layout});
  inputs_.scores = Scores(spec_.score, Reach::of(spec_), {spec_.sequences(), spec_.heads, spec_.queries, spec_.keys},
                          [this](TensorSpec tensor, const Normal& values) -> GuardedTensor& {
                            return add_input(std::move(tensor), values);
                          });
}

void AttentionWorkload::declare_keys() {
  if (spec_.paged()) {
    std::int64_t longest = 0;
    for (std::int64_t i = 0; i < spec_.sequences(); ++i) longest = std::max(longest, length_in(spec_.k_offsets, i));
    inputs_.cache = CacheMap(spec_.sequences(), spec_.kv_heads, longest, spec_.page_size, spec_.shared_pages);
  }
  const auto tensor_of = [&](const char* name, std::int64_t dim) {
    TensorSpec tensor =
        spec_.paged() ? matrices(name, spec_, inputs_.cache.cache_shape(dim)) : of_keys(name, spec_, dim);
    tensor.dtype = spec_.kv_dtype.value_or(spec_.dtype);
    tensor.layout = spec_.kv_layout.value_or(tensor.layout);
    return tensor;
  };
  inputs_.k = &add_input(tensor_of("k", spec_.dim), {.deviation = spec_.deviation});
  inputs_.v = &add_input(tensor_of("v", spec_.v_dim), {.mean = spec_.dominant ? 1.0 : 0.0});
}

void AttentionWorkload::declare_backward() {
  inputs_.dout = &add_input(of_queries("dy", spec_, spec_.v_dim));
  if (spec_.lse) inputs_.dlse = &add_input(like_lse("dlse", spec_));
  inputs_.out = &add_intermediate(of_queries("out", spec_, spec_.v_dim));
  inputs_.lse = &add_intermediate(like_lse("lse", spec_));
  const double tolerance = 3 * tolerance_of(spec_.dtype);
  const std::int64_t key_terms = 16 * spec_.queries * spec_.heads / std::max<std::int64_t>(spec_.kv_heads, 1);
  dq_ = declare_output(of_queries("dq", spec_, spec_.dim), &AttentionReference::dq, tolerance, 16 * spec_.keys);
  dk_ = declare_output(of_keys("dk", spec_, spec_.dim), &AttentionReference::dk, tolerance, key_terms);
  dv_ = declare_output(of_keys("dv", spec_, spec_.v_dim), &AttentionReference::dv, tolerance, key_terms);
  if (spec_.sinks)
    dsinks_ = declare_output({"dsinks", *spec_.sinks, {spec_.heads}}, &AttentionReference::dsinks,
                             3 * tolerance_of(*spec_.sinks), 1);

  const std::optional<MaskSpec>& mask = spec_.score.mask;
  if (!mask || !mask->added() || mask->frozen) return;
  const Dims& shape = inputs_.scores.mask()->shape();
  if (shape.size() < 2 || shape[-2] != spec_.queries || shape[-1] != spec_.keys) return;
  dmask_ = declare_output({"dmask", mask->dtype, shape, mask->layout}, &AttentionReference::dmask,
                          std::max(tolerance, 3 * tolerance_of(mask->dtype)), 16 * spec_.dim);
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

// A page that a query sees must hold numbers from its first row on.
void AttentionWorkload::lay_out_pages() {
  std::vector<CacheMap::Used> used;
  for (std::int64_t sequence = 0; sequence < spec_.sequences(); ++sequence) {
    const std::int64_t queries = length_in(spec_.q_offsets, sequence);
    const std::int64_t keys = length_in(spec_.k_offsets, sequence);
    const std::int64_t first = Reach::of(spec_).first_key(keys - queries);
    used.push_back({first - (first % spec_.page_size), queries == 0 ? 0 : keys});
  }
  inputs_.cache.lay_out(used, pages_, *inputs_.k, *inputs_.v);
}

void AttentionWorkload::finish_inputs() {
  inputs_.scores.finish_inputs();
  if (spec_.paged()) lay_out_pages();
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
                                 view_if_present(inputs_.scale_v),
                                 inputs_.scores.options(),
                                 view_if_present(pages_)};
  const TensorView q = inputs_.q->view();
  const TensorView k = inputs_.k->view();
  const TensorView v = inputs_.v->view();
  if (!spec_.packed()) return attention(context, out.view(), q, k, v, options);
  attention_packed(context, out.view(), q, k, v, q_offsets_->view(), k_offsets_->view(), options);
}

void AttentionWorkload::run_backward(const Context& context, const GuardedTensor& out) const {
  const AttentionGradients gradients{dq_->view(), dk_->view(), dv_->view(), view_if_present(dsinks_),
                                     view_if_present(dmask_)};
  const AttentionBackwardOptions options{spec_.causal,
                                         spec_.scale,
                                         spec_.window,
                                         view_if_present(inputs_.sinks),
                                         view_if_present(inputs_.dlse),
                                         spec_.deterministic,
                                         inputs_.scores.options()};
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

// The usual count: two GEMMs forward and five backward. A causal mask halves it, and only windows take more away.
double AttentionWorkload::flops() const {
  const std::int64_t forward = spec_.pass == AttentionPass::backward ? 0 : spec_.dim + spec_.v_dim;
  const std::int64_t backward = spec_.pass == AttentionPass::forward ? 0 : (3 * spec_.dim) + (2 * spec_.v_dim);
  const Reach reach = Reach::of(spec_);
  double pairs = spec_.packed() ? 0 : static_cast<double>(spec_.batch) * reach.pairs(spec_.queries, spec_.keys);
  for (std::int64_t i = 0; spec_.packed() && i < spec_.sequences(); ++i)
    pairs += reach.pairs(length_in(spec_.q_offsets, i), length_in(spec_.k_offsets, i));
  return 2 * static_cast<double>(forward + backward) * static_cast<double>(spec_.heads) * pairs;
}

}  // namespace ridgeline::workloads
