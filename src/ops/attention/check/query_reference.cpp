#include "ops/attention/check/query_reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace ridgeline::workloads {

QueryReference::QueryReference(const GuardedTensor& q, std::int64_t row, const GuardedTensor& k,
                               std::vector<std::int64_t> seen, double scale, double sink)
    : key_rows(std::move(seen)) {
  const std::vector<double> query = q.row_at(row);
  std::vector<double> key(query.size());
  double peak = sink;
  for (const std::int64_t key_row : key_rows) {
    k.read_row(key_row, key);
    weights.push_back(scale * std::inner_product(query.begin(), query.end(), key.begin(), 0.0));
    peak = std::max(peak, weights.back());
  }

  double total = std::exp(sink - peak);
  for (const double score : weights) total += std::exp(score - peak);
  lse = peak + std::log(total);
  for (double& score : weights) score = std::exp(score - lse);
}

double QueryReference::add_out(const GuardedTensor& v, std::span<double> values) const {
  double squares = 0;
  for (std::size_t key = 0; key < key_rows.size(); ++key) squares += v.add_row(key_rows[key], weights[key], values);
  return std::sqrt(squares);
}

}  // namespace ridgeline::workloads
