#include "ops/attention/decode/check/workload.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "harness/workloads/choices.h"
#include "ops/attention/check/spec.h"
#include "ridgeline/attention_decode.h"

namespace ridgeline::workloads {
namespace {

TensorSpec tensor_spec(const char* name, const DecodeSpec& spec, std::int64_t outer, std::int64_t heads,
                       std::int64_t rows) {
  TensorSpec tensor{name, spec.dtype, {outer, heads, rows, spec.dim}, spec.layout};
  if (spec.heads_inside)
    tensor.layout.strides = {std::max<std::int64_t>(rows, 1) * heads * spec.dim, spec.dim, heads * spec.dim, 1};
  return tensor;
}

template <class Element>
Element& host_element(const GuardedTensor& tensor, const Dims& index) {
  return tensor
      .host_data<Element>()[std::inner_product(index.begin(), index.end(), tensor.strides().begin(), std::int64_t{0})];
}

std::vector<std::int32_t> shuffled_order(std::int64_t count) {
  std::vector<std::int32_t> order(static_cast<std::size_t>(count));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [](std::int32_t page) { return scramble(static_cast<std::uint64_t>(page)); });
  return order;
}

}  // namespace

std::string text_of(const DecodeSpec& spec) {
  std::string text =
      concat(spec.dtype, " q ", Dims{spec.batch, spec.heads, spec.queries, spec.dim}, ", ", spec.kv_heads,
             " KV heads, lengths [", list_of(spec.lengths), "] and ", spec.spare, " spare");
  if (spec.page_size > 0) text += concat(", pages of ", spec.page_size);
  return text + text_of_options(spec) + concat(", deviation ", spec.deviation);
}

DecodeWorkload::DecodeWorkload(const DecodeSpec& spec) : spec_(spec) {
  const std::int64_t capacity = std::ranges::max(spec.lengths) + spec.spare;
  q_ = &add_input(tensor_spec("q", spec, spec.batch, spec.heads, spec.queries), {.deviation = spec.deviation});
  // Declared first, since it refuses sizes that overflow.
  const GuardedTensor table({"pages", DType::int32, {spec.batch, paged() ? ((capacity - 1) / spec.page_size) + 1 : 1}});
  const auto cache = [&](const char* name) {
    return tensor_spec(name, spec, table.element_count(), spec.kv_heads, paged() ? spec.page_size : capacity);
  };
  k_ = &add_input(cache("k_cache"), {.deviation = spec.deviation});
  v_ = &add_input(cache("v_cache"));
  lengths_ = &add_input({"lengths", DType::int32, {spec.batch}, spec.layout});
  if (paged()) pages_ = &add_input({"pages", DType::int32, table.shape(), spec.layout}, {.mean = -1, .deviation = 0});
  // About as large as the log of the other weights' sum, or a kernel could lose a sink within the bound.
  if (spec.sinks) sinks_ = &add_input({"sinks", *spec.sinks, {spec.heads}}, {.mean = 4, .deviation = 2});

  const auto out =
      row_by_row([this](std::int64_t row, std::span<double> values) { return reference_of(row).add_out(*v_, values); });
  out_ = &add_output(tensor_spec("out", spec, spec.batch, spec.heads, spec.queries),
                     {out, 3 * tolerance_of(spec.dtype), 8 * capacity});
  if (!spec.lse) return;
  // An error in a logarithm is already relative, so a small one is judged against 1.
  const auto lse = row_by_row([this](std::int64_t row, std::span<double> values) {
    for (std::int64_t at = row * spec_.queries; double& value : values) value = reference_of(at++).lse;
    return std::sqrt(static_cast<double>(values.size()));
  });
  lse_ = &add_output({"lse", DType::fp32, {spec.batch, spec.heads, spec.queries}},
                     {lse, 3 * tolerance_of(DType::fp32), 4 * capacity * spec.dim});
}

std::int64_t DecodeWorkload::length_of(std::int64_t sequence) const {
  return spec_.lengths[static_cast<std::size_t>(sequence) % spec_.lengths.size()];
}

std::int64_t DecodeWorkload::first_key(std::int64_t sequence, std::int64_t query) const {
  const std::int64_t own_key = query + length_of(sequence) - spec_.queries;
  return spec_.window ? std::max<std::int64_t>(own_key - *spec_.window + 1, 0) : 0;
}

double DecodeWorkload::bytes() const {
  const double unread = static_cast<double>(first_key(0, 0)) / static_cast<double>(k_->shape()[0] * page_rows());
  const auto caches = static_cast<double>(k_->element_bytes() + v_->element_bytes());
  return Workload::bytes() - (caches * unread * static_cast<double>(spec_.batch));
}

std::int64_t DecodeWorkload::page_of(std::int64_t sequence, std::int64_t key) const {
  return paged() ? page_order_[static_cast<std::size_t>((sequence * pages_->columns()) + (key / spec_.page_size))]
                 : sequence;
}

void DecodeWorkload::finish_inputs() {
  if (paged()) page_order_ = shuffled_order(k_->shape()[0]);
  std::vector<bool> tokens_seen(static_cast<std::size_t>(k_->shape()[0] * page_rows()));
  for (std::int64_t sequence = 0; sequence < spec_.batch; ++sequence) {
    host_element<std::int32_t>(*lengths_, {sequence}) = static_cast<std::int32_t>(length_of(sequence));
    for (std::int64_t key = first_key(sequence, 0); key < length_of(sequence); ++key) {
      const std::int64_t page = page_of(sequence, key);
      tokens_seen[static_cast<std::size_t>((page * page_rows()) + (key % page_rows()))] = true;
      if (paged()) host_element<std::int32_t>(*pages_, {sequence, key / page_rows()}) = static_cast<std::int32_t>(page);
    }
  }
  lengths_->upload();
  if (paged()) pages_->upload();
  poison_unless(tokens_seen);
}

void DecodeWorkload::poison_unless(const std::vector<bool>& tokens_seen) {
  constexpr std::uint16_t kNan = 0xFFFF;  // in fp16 and in bf16
  if (std::ranges::all_of(tokens_seen, std::identity{})) return;
  for (GuardedTensor* const cache : {k_, v_}) {
    for (std::int64_t row = 0; row < cache->rows(); ++row) {
      const Dims start{row / page_rows() / spec_.kv_heads, row / page_rows() % spec_.kv_heads, row % page_rows()};
      if (tokens_seen[static_cast<std::size_t>((start[0] * page_rows()) + start[2])]) continue;
      std::uint16_t* const elements = &host_element<std::uint16_t>(*cache, start);
      for (std::int64_t column = 0; column < spec_.dim; ++column) elements[column * cache->strides()[3]] = kNan;
    }
    cache->upload();
  }
}

QueryReference DecodeWorkload::reference_of(std::int64_t row) const {
  const std::int64_t query = row % spec_.queries;
  const std::int64_t head = row / spec_.queries % spec_.heads;
  const std::int64_t sequence = row / spec_.queries / spec_.heads;
  const std::int64_t kv_head = head / (spec_.heads / spec_.kv_heads);
  std::vector<std::int64_t> key_rows;
  for (std::int64_t key = first_key(sequence, query); key <= query + length_of(sequence) - spec_.queries; ++key) {
    key_rows.push_back((((page_of(sequence, key) * spec_.kv_heads) + kv_head) * page_rows()) + (key % page_rows()));
  }
  const double sink = sinks_ != nullptr ? sinks_->value_at(0, head) : -std::numeric_limits<double>::infinity();
  const double scale = spec_.scale ? *spec_.scale : 1 / std::sqrt(static_cast<double>(spec_.dim));
  return {*q_, row, *k_, std::move(key_rows), scale, sink};
}

void DecodeWorkload::run(const Context& context) const {
  AttentionDecodeOptions options{.scale = spec_.scale, .window = spec_.window};
  if (pages_ != nullptr) options.pages = pages_->view();
  if (sinks_ != nullptr) options.sinks = sinks_->view();
  if (lse_ != nullptr) options.lse = lse_->view();
  attention_decode(context, out_->view(), q_->view(), k_->view(), v_->view(), lengths_->view(), options);
}

}  // namespace ridgeline::workloads
