#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "harness/workloads/guarded_tensor.h"
#include "ops/attention/check/scores.h"

namespace ridgeline::workloads {

// In two parts, since a huge peak leaves no digits for the other.
struct Denominator {
  double peak = 0;
  double log_total = 0;

  double lse() const { return peak + log_total; }
  double weight(double logit) const { return std::exp((logit - peak) - log_total); }
};

struct SeenKey {
  std::int64_t position;
  std::int64_t row;  // of k and v
  Score score = {};
};

// One query's attention in fp64.
struct QueryReference {
  // `q` is its row. `sink` is -inf if there is none.
  QueryReference(const Scores& scores, const Query& query, std::span<const double> q, const GuardedTensor& k,
                 std::vector<SeenKey> seen, double scale, double sink);

  // Adds a multiple of the output to `values`, and returns the size of its terms.
  double add_out(const GuardedTensor& v, double scale, std::span<double> values) const;

  std::vector<SeenKey> keys;
  Denominator denominator;
};

// From a tensor with one element, or one for each head.
inline double of_head(const GuardedTensor* tensor, std::int64_t head, double if_absent) {
  return tensor == nullptr ? if_absent : tensor->value_at(0, tensor->columns() == 1 ? 0 : head);
}

}  // namespace ridgeline::workloads
