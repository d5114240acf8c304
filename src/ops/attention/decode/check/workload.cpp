#include "ops/attention/decode/check/workload.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "harness/workloads/choices.h"
#include "ops/attention/check/spec.h"
#include "ridgeline/attention_decode.h"

namespace ridgeline::workloads {
namespace {

TensorSpec tensor_spec(const char* name, const DecodeSpec& spec, const Dims& shape) {
  TensorSpec tensor{name, spec.dtype, shape, spec.layout};
  const std::int64_t token = shape[1] * shape[3];
  if (spec.heads_inside) tensor.layout.strides = {std::max<std::int64_t>(shape[2], 1) * token, shape[3], token, 1};
  return tensor;
}

std::int64_t repeating(const std::vector<std::int64_t>& values, std::int64_t index) {
  return values.empty() ? 0 : values[static_cast<std::size_t>(index) % values.size()];
}

std::int64_t capacity_of(const DecodeSpec& spec) {
  return std::ranges::max(spec.lengths) + (spec.starts.empty() ? 0 : std::ranges::max(spec.starts)) + spec.spare;
}

void write_each(GuardedTensor& tensor, const std::vector<std::int64_t>& values) {
  for (std::int64_t i = 0; i < tensor.columns(); ++i)
    tensor.host_data<std::int32_t>()[i * tensor.strides()[0]] = static_cast<std::int32_t>(repeating(values, i));
  tensor.upload();
}

}  // namespace

std::string text_of(const DecodeSpec& spec) {
  std::string text =
      concat(spec.dtype, " q ", Dims{spec.batch, spec.heads, spec.queries, spec.dim}, ", ", spec.kv_heads,
             " KV heads, lengths [", list_of(spec.lengths), "] and ", spec.spare, " spare");
  if (!spec.starts.empty()) text += concat(", starts [", list_of(spec.starts), ']');
  if (spec.latent) text += ", latent";
  if (!spec.causal) text += ", not causal";
  return text + text_of_options(spec) + concat(", deviation ", spec.deviation);
}

DecodeWorkload::DecodeWorkload(const DecodeSpec& spec)
    : spec_(spec),
      capacity_(capacity_of(spec)),
      cache_(spec.batch, spec.kv_heads, capacity_, spec.page_size, spec.shared_pages) {
  declare_inputs();
  const auto out = row_by_row([this](std::int64_t row, std::span<double> values) {
    std::vector<double> whole(static_cast<std::size_t>(v_->columns()));  // a latent cache has more
    const double size = reference_of(row).add_out(*v_, of_head(scale_v_, kv_head_of(row), 1), whole);
    std::copy_n(whole.begin(), values.size(), values.begin());
    return size * std::sqrt(static_cast<double>(values.size()) / static_cast<double>(whole.size()));
  });
  out_ = &add_output(tensor_spec("out", spec, {spec.batch, spec.heads, spec.queries, spec.v_dim}),
                     {out, 3 * tolerance_of(spec.dtype), 8 * capacity_});
  if (!spec.lse) return;
  // An error in a logarithm is already relative, so a small one is judged against 1.
  const auto lse = row_by_row([this](std::int64_t row, std::span<double> values) {
    for (std::int64_t at = row * spec_.queries; double& value : values) value = reference_of(at++).denominator.lse();
    return std::sqrt(static_cast<double>(values.size()));
  });
  lse_ = &add_output({"lse", DType::fp32, {spec.batch, spec.heads, spec.queries}},
                     {lse, 3 * tolerance_of(DType::fp32), 4 * capacity_ * spec.dim});
}

void DecodeWorkload::declare_inputs() {
  q_ = &add_input(tensor_spec("q", spec_, {spec_.batch, spec_.heads, spec_.queries, spec_.dim}),
                  {.deviation = spec_.deviation});
  const auto cache = [&](const char* name, std::int64_t dim) {
    TensorSpec tensor = tensor_spec(name, spec_, cache_.cache_shape(dim));
    tensor.dtype = spec_.kv_dtype.value_or(spec_.dtype);
    tensor.layout = spec_.kv_layout.value_or(tensor.layout);
    return tensor;
  };
  k_ = &add_input(cache("k_cache", spec_.dim), {.deviation = spec_.deviation});
  v_ = spec_.latent ? k_ : &add_input(cache("v_cache", spec_.v_dim));
  lengths_ = &add_input({"lengths", DType::int32, {spec_.batch}, spec_.layout});
  if (spec_.page_size > 0) pages_ = &add_input({"pages", DType::int32, cache_.table_shape(), spec_.layout});
  // About as large as the log of the other weights' sum, or a kernel could lose a sink within the bound.
  if (spec_.sinks) sinks_ = &add_input({"sinks", *spec_.sinks, {spec_.heads}}, {.mean = 4, .deviation = 2});
  if (!spec_.starts.empty()) starts_ = &add_input({"starts", DType::int32, {spec_.batch}, spec_.layout});
  if (spec_.kv_dtype) {
    const Dims shape{spec_.scale_each_head ? spec_.kv_heads : 1};
    scale_k_ = &add_input({"scale_k", DType::fp32, shape, spec_.layout}, {.mean = 1.2, .deviation = 0.2});
    scale_v_ = &add_input({"scale_v", DType::fp32, shape, spec_.layout}, {.mean = 0.6, .deviation = 0.2});
  }
  scores_ = Scores(spec_.score, Reach::of(spec_), {spec_.batch, spec_.heads, spec_.queries, capacity_},
                   [this](TensorSpec tensor, const Normal& values) -> GuardedTensor& {
                     return add_input(std::move(tensor), values);
                   });
}

std::int64_t DecodeWorkload::length_of(std::int64_t sequence) const { return repeating(spec_.lengths, sequence); }
std::int64_t DecodeWorkload::start_of(std::int64_t sequence) const { return repeating(spec_.starts, sequence); }

std::int64_t DecodeWorkload::first_key(std::int64_t sequence) const {
  return Reach::of(spec_).first_key(length_of(sequence) - spec_.queries);
}

std::int64_t DecodeWorkload::kv_head_of(std::int64_t row) const {
  return row / spec_.queries % spec_.heads / (spec_.heads / spec_.kv_heads);
}

double DecodeWorkload::bytes() const {
  const double unread = static_cast<double>(first_key(0)) / static_cast<double>(k_->shape()[0] * k_->shape()[2]);
  const auto caches = static_cast<double>(k_->element_bytes() + (spec_.latent ? 0 : v_->element_bytes()));
  return Workload::bytes() - (caches * unread * static_cast<double>(spec_.batch));
}

void DecodeWorkload::finish_inputs() {
  write_each(*lengths_, spec_.lengths);
  if (starts_ != nullptr) write_each(*starts_, spec_.starts);
  std::vector<CacheMap::Used> used;
  used.reserve(static_cast<std::size_t>(spec_.batch));
  for (std::int64_t i = 0; i < spec_.batch; ++i)
    used.push_back({start_of(i) + first_key(i), start_of(i) + length_of(i)});
  cache_.lay_out(used, pages_, *k_, *v_);
}

QueryReference DecodeWorkload::reference_of(std::int64_t row) const {
  const std::int64_t sequence = row / spec_.queries / spec_.heads;
  const std::int64_t position = row % spec_.queries;
  const Query query{sequence, row / spec_.queries % spec_.heads, position,
                    position + length_of(sequence) - spec_.queries};
  const std::int64_t kv_head = kv_head_of(row);
  std::vector<SeenKey> seen;
  for (std::int64_t key = first_key(sequence); key < length_of(sequence); ++key) {
    if (scores_.sees(query, key)) seen.push_back({key, cache_.row_of(sequence, kv_head, start_of(sequence) + key)});
  }
  const double sink = of_head(sinks_, query.head, -std::numeric_limits<double>::infinity());
  const double scale = spec_.scale ? *spec_.scale : 1 / std::sqrt(static_cast<double>(spec_.dim));
  return {scores_, query, q_->row_at(row), *k_, std::move(seen), scale * of_head(scale_k_, kv_head, 1), sink};
}

void DecodeWorkload::run(const Context& context) const {
  const TensorView whole = v_->view();
  const TensorView values{whole.data(), whole.dtype(), cache_.cache_shape(spec_.v_dim), whole.strides()};
  attention_decode(context, out_->view(), q_->view(), k_->view(), values, lengths_->view(),
                   {.pages = view_if_present(pages_),
                    .scale = spec_.scale,
                    .window = spec_.window,
                    .sinks = view_if_present(sinks_),
                    .lse = view_if_present(lse_),
                    .starts = view_if_present(starts_),
                    .causal = spec_.causal,
                    .scale_k = view_if_present(scale_k_),
                    .scale_v = view_if_present(scale_v_),
                    .score = scores_.options()});
}

}  // namespace ridgeline::workloads
