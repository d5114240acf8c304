#include "ops/attention/check/query_reference.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace ridgeline::workloads {

QueryReference::QueryReference(const Scores& scores, const Query& query, std::span<const double> q,
                               const GuardedTensor& k, std::vector<SeenKey> seen, double scale, double sink)
    : keys(std::move(seen)) {
  std::vector<double> row(q.size());
  double peak = sink;
  for (SeenKey& key : keys) {
    k.read_row(key.row, row);
    key.score = scores.score(query, key.position, scale * std::inner_product(q.begin(), q.end(), row.begin(), 0.0));
    peak = std::max(peak, key.score.logit);
  }

  double total = std::exp(sink - peak);
  for (const SeenKey& key : keys) total += std::exp(key.score.logit - peak);
  denominator = {peak, std::log(total)};
}

double QueryReference::add_out(const GuardedTensor& v, double scale, std::span<double> values) const {
  double squares = 0;
  for (const SeenKey& key : keys)
    squares += v.add_row(key.row, scale * key.score.kept * denominator.weight(key.score.logit), values);
  return std::sqrt(squares);
}

}  // namespace ridgeline::workloads
