#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "harness/workloads/guarded_tensor.h"

namespace ridgeline::workloads {

// One query's attention in fp64.
struct QueryReference {
  // `seen` are the rows of k and v that it sees. `sink` is -inf if there is none.
  QueryReference(const GuardedTensor& q, std::int64_t row, const GuardedTensor& k, std::vector<std::int64_t> seen,
                 double scale, double sink);

  // Adds the output to `values`, and returns the size of its terms.
  double add_out(const GuardedTensor& v, std::span<double> values) const;

  std::vector<std::int64_t> key_rows;
  std::vector<double> weights;
  double lse = 0;
};

}  // namespace ridgeline::workloads
