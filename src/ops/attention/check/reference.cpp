#include "ops/attention/check/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/attention/check/masks.h"

namespace ridgeline::workloads {
namespace {

class Row {
 public:
  Row(const GuardedTensor& tensor, std::int64_t row) : size_(static_cast<std::size_t>(tensor.columns())) {
    tensor.read_row(row, std::span(values_).first(size_));
  }

  std::span<const double> values() const { return std::span(values_).first(size_); }
  double dot(const Row& other) const {
    return std::transform_reduce(values_.begin(), values_.begin() + size_, other.values_.begin(), 0.0);
  }

  // Returns the square of the size of what a factor of `term_size` would add.
  double add_to(std::span<double> sums, double factor, double term_size) const {
    for (std::size_t i = 0; i < size_; ++i) sums[i] += factor * values_[i];
    return term_size * term_size * dot(*this);
  }

 private:
  std::array<double, 256> values_;
  std::size_t size_;
};

}  // namespace

std::int64_t AttentionReference::Side::row_of(const Place& place) const {
  if (offsets.empty()) return (((place.sequence * heads) + place.head) * length) + place.position;
  return ((begin(place.sequence) + place.position) * heads) + place.head;
}

std::optional<AttentionReference::Place> AttentionReference::Side::place_of(std::int64_t row) const {
  if (offsets.empty()) return Place{row / length / heads, row / length % heads, row % length};
  const auto next = std::ranges::upper_bound(offsets, row / heads);
  if (next == offsets.begin() || next == offsets.end()) return std::nullopt;
  return Place{next - offsets.begin() - 1, row % heads, (row / heads) - next[-1]};
}

Query AttentionReference::query_at(const Place& place) const {
  const std::int64_t lead = keys().length_of(place.sequence) - queries().length_of(place.sequence);
  return {place.sequence, place.head, place.position, place.position + lead};
}

double AttentionReference::scale_of(std::int64_t head) const {
  const double scale = spec_.scale ? *spec_.scale : 1 / std::sqrt(static_cast<double>(spec_.dim));
  return scale * of_head(inputs_.scale_q, head, 1) * of_head(inputs_.scale_k, head / group(), 1);
}

double AttentionReference::per_query(const GuardedTensor& tensor, const Place& query) const {
  if (spec_.packed()) return tensor.value_at(query.head, queries().begin(query.sequence) + query.position);
  return tensor.value_at((query.sequence * spec_.heads) + query.head, query.position);
}

QueryReference AttentionReference::attend(const Place& query) const {
  const Query at = query_at(query);
  const std::int64_t kv_head = query.head / group();
  std::vector<SeenKey> seen;
  for (std::int64_t key = 0; key < keys().length_of(query.sequence); ++key) {
    if (!inputs_.scores.sees(at, key)) continue;
    seen.push_back({key, spec_.paged() ? inputs_.cache.row_of(query.sequence, kv_head, key)
                                       : keys().row_of({query.sequence, kv_head, key})});
  }
  const std::vector<double> q = inputs_.q->row_at(queries().row_of(query));
  const double sink = of_head(inputs_.sinks, query.head, -std::numeric_limits<double>::infinity());
  return {inputs_.scores, at, q, *inputs_.k, std::move(seen), scale_of(query.head), sink};
}

// A mask that is added can make lse so large that it loses the total, so then the forward pass's will not do.
Denominator AttentionReference::denominator_of(const Place& query) const {
  if (!spec_.score.mask || !spec_.score.mask->added()) return {per_query(*inputs_.lse, query)};
  std::call_once(found_denominators_, [this] {
    for (std::int64_t row = 0; row < inputs_.q->rows(); ++row)
      denominators_.push_back(attend(queries().place_of(row).value()).denominator);
  });
  return denominators_[static_cast<std::size_t>(queries().row_of(query))];
}

double AttentionReference::out(std::int64_t row, std::span<double> values) const {
  const std::optional<Place> query = queries().place_of(row);
  if (!query) return 0;
  return attend(*query).add_out(*inputs_.v, of_head(inputs_.scale_v, query->head / group(), 1), values);
}

// An error in a logarithm is already relative, so a small one is judged against 1.
double AttentionReference::lse(std::int64_t row, std::span<double> values) const {
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const std::int64_t query = spec_.packed() ? (i * spec_.heads) + row : (row * spec_.queries) + i;
    values[i] = attend(queries().place_of(query).value()).denominator.lse();
  }
  return std::sqrt(static_cast<double>(values.size()));
}

AttentionReference::Mean AttentionReference::mean_of(const Place& query, std::span<const double> dout) const {
  const Row out(*inputs_.out, queries().row_of(query));
  double sum = inputs_.dlse == nullptr ? 0 : -per_query(*inputs_.dlse, query);
  double squares = sum * sum;
  for (std::size_t i = 0; i < dout.size(); ++i) {
    const double term = dout[i] * out.values()[i];
    sum += term;
    squares += term * term;
  }
  return {sum, std::sqrt(squares)};
}

template <class Use>
void AttentionReference::for_each_logit_gradient(const Place& query, Use use) const {
  const QueryReference softmax = attend(query);
  const Row dout(*inputs_.dout, queries().row_of(query));
  const Mean mean = mean_of(query, dout.values());
  for (const SeenKey& key : softmax.keys) {
    const double weight = softmax.denominator.weight(key.score.logit);
    const double dweight = key.score.kept * dout.dot({*inputs_.v, key.row});
    use(key, weight * (dweight - mean.value), weight * std::hypot(dweight, mean.term_size));
  }
}

// A cap's slope is a difference from 1, so it does not shrink the terms.
double AttentionReference::dq(std::int64_t row, std::span<double> values) const {
  const std::optional<Place> query = queries().place_of(row);
  if (!query) return 0;
  const double scale = scale_of(query->head);
  double squares = 0;
  for_each_logit_gradient(*query, [&](const SeenKey& key, double gradient, double term_size) {
    squares += Row(*inputs_.k, key.row).add_to(values, scale * key.score.slope * gradient, scale * term_size);
  });
  return std::sqrt(squares);
}

// It is summed over the sequences and heads that share the row.
double AttentionReference::dmask(std::int64_t row, std::span<double> values) const {
  const Dims shape = in_four_dimensions(inputs_.scores.mask()->shape());
  const Place first{row / shape[2] / shape[1], row / shape[2] % shape[1], row % shape[2]};
  double squares = 0;
  for (std::int64_t sequence = first.sequence; sequence < spec_.batch; sequence += shape[0]) {
    for (std::int64_t head = first.head; head < spec_.heads; head += shape[1]) {
      for_each_logit_gradient({sequence, head, first.position}, [&](const SeenKey& key, double gradient, double size) {
        values[static_cast<std::size_t>(key.position)] += gradient;
        squares += size * size;
      });
    }
  }
  return std::sqrt(squares);
}

double AttentionReference::key_gradient(std::int64_t row, std::span<double> values, bool of_values) const {
  const std::optional<Place> key = keys().place_of(row);
  if (!key) return 0;
  const Row k(*inputs_.k, row);
  const Row v(*inputs_.v, row);
  const std::int64_t length = queries().length_of(key->sequence);
  double squares = 0;
  for (std::int64_t i = 0; i < group() * length; ++i) {
    const Place query{key->sequence, (key->head * group()) + (i / length), i % length};
    if (!inputs_.scores.sees(query_at(query), key->position)) continue;
    const Row q(*inputs_.q, queries().row_of(query));
    const Row dout(*inputs_.dout, queries().row_of(query));
    const double scale = scale_of(query.head);
    const Score score = inputs_.scores.score(query_at(query), key->position, scale * q.dot(k));
    const double weight = denominator_of(query).weight(score.logit);
    if (of_values) {
      squares += dout.add_to(values, score.kept * weight, score.kept * weight);
    } else {
      const Mean mean = mean_of(query, dout.values());
      const double dweight = score.kept * dout.dot(v);
      squares += q.add_to(values, scale * score.slope * weight * (dweight - mean.value),
                          scale * weight * std::hypot(dweight, mean.term_size));
    }
  }
  return std::sqrt(squares);
}

double AttentionReference::dsinks(std::int64_t /*row*/, std::span<double> values) const {
  double squares = 0;
  for (std::int64_t row = 0; row < inputs_.q->rows(); ++row) {
    const std::optional<Place> query = queries().place_of(row);
    if (!query) continue;
    const double weight = denominator_of(*query).weight(of_head(inputs_.sinks, query->head, 0));
    const Mean mean = mean_of(*query, Row(*inputs_.dout, row).values());
    values[static_cast<std::size_t>(query->head)] -= weight * mean.value;
    squares += std::pow(weight * mean.term_size, 2);
  }
  return std::sqrt(squares);
}

}  // namespace ridgeline::workloads
