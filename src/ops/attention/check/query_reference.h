#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "harness/workloads/guarded_tensor.h"

namespace ridgeline::workloads {

// One query's attention in fp64.
class QueryReference {
 public:
  // `key_rows` are the rows of k and v that it sees. `sink` is -inf if there is none.
  QueryReference(const GuardedTensor& q, std::int64_t row, const GuardedTensor& k, std::vector<std::int64_t> key_rows,
                 double scale, double sink);

  double lse() const { return lse_; }
  const std::vector<std::int64_t>& key_rows() const { return key_rows_; }
  const std::vector<double>& weights() const { return weights_; }
  // Adds the output to `values`, and returns the size of its terms.
  double add_out(const GuardedTensor& v, std::span<double> values) const;

 private:
  std::vector<std::int64_t> key_rows_;
  std::vector<double> weights_;
  double lse_ = 0;
};

}  // namespace ridgeline::workloads
