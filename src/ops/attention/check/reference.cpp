#include "ops/attention/check/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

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

double of_head(const GuardedTensor* tensor, std::int64_t head, double if_absent) {
  return tensor == nullptr ? if_absent : tensor->value_at(0, tensor->columns() == 1 ? 0 : head);
}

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

bool AttentionReference::sees(const Place& query, std::int64_t key) const {
  const std::int64_t own_key = query.position + keys().length_of(query.sequence) - queries().length_of(query.sequence);
  return !spec_.causal || (key <= own_key && (!spec_.window || own_key - key < *spec_.window));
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
  std::vector<std::int64_t> key_rows;
  for (std::int64_t key = 0; key < keys().length_of(query.sequence); ++key) {
    if (sees(query, key)) key_rows.push_back(keys().row_of({query.sequence, query.head / group(), key}));
  }
  return {*inputs_.q,           queries().row_of(query),
          *inputs_.k,           std::move(key_rows),
          scale_of(query.head), of_head(inputs_.sinks, query.head, -std::numeric_limits<double>::infinity())};
}

double AttentionReference::out(std::int64_t row, std::span<double> values) const {
  const std::optional<Place> query = queries().place_of(row);
  if (!query) return 0;
  const double term_size = attend(*query).add_out(*inputs_.v, values);
  const double scale = of_head(inputs_.scale_v, query->head / group(), 1);
  for (double& value : values) value *= scale;
  return std::abs(scale) * term_size;
}

// An error in a logarithm is already relative, so a small one is judged against 1.
double AttentionReference::lse(std::int64_t row, std::span<double> values) const {
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const std::int64_t query = spec_.packed() ? (i * spec_.heads) + row : (row * spec_.queries) + i;
    values[i] = attend(queries().place_of(query).value()).lse;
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

double AttentionReference::dq(std::int64_t row, std::span<double> values) const {
  const std::optional<Place> query = queries().place_of(row);
  if (!query) return 0;
  const QueryReference softmax = attend(*query);
  const Row dout(*inputs_.dout, row);
  const Mean mean = mean_of(*query, dout.values());
  const double scale = scale_of(query->head);
  double squares = 0;
  for (std::size_t i = 0; const std::int64_t key_row : softmax.key_rows) {
    const double weight = scale * softmax.weights[i++];
    const double dweight = dout.dot({*inputs_.v, key_row});
    squares += Row(*inputs_.k, key_row)
                   .add_to(values, weight * (dweight - mean.value), weight * std::hypot(dweight, mean.term_size));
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
    if (!sees(query, key->position)) continue;
    const Row q(*inputs_.q, queries().row_of(query));
    const Row dout(*inputs_.dout, queries().row_of(query));
    const double scale = scale_of(query.head);
    const double weight = std::exp((scale * q.dot(k)) - per_query(*inputs_.lse, query));
    if (of_values) {
      squares += dout.add_to(values, weight, weight);
    } else {
      const Mean mean = mean_of(query, dout.values());
      const double dweight = dout.dot(v);
      squares += q.add_to(values, scale * weight * (dweight - mean.value),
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
    const double weight = std::exp(of_head(inputs_.sinks, query->head, 0) - per_query(*inputs_.lse, *query));
    const Mean mean = mean_of(*query, Row(*inputs_.dout, row).values());
    values[static_cast<std::size_t>(query->head)] -= weight * mean.value;
    squares += std::pow(weight * mean.term_size, 2);
  }
  return std::sqrt(squares);
}

}  // namespace ridgeline::workloads
