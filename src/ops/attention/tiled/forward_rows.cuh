// What every forward kernel does for 16 of a work tile's queries, which start at its row `first_row`.
#pragma once

#include <numbers>

#include "ops/attention/tiled/forward_work_tile.h"
#include "ops/attention/tiled/score.cuh"
#include "ops/attention/tiled/softmax.cuh"

namespace ridgeline::ops::attention {

// Writes their lse, and returns the factors that turn their sums into their results. With `first_row` by value, ptxas
// lays out the wgmma kernel's tuned loops differently.
template <bool kFp8>
__device__ __forceinline__ Factors finish_rows(const Problem& problem, const ForwardWorkTile& work_tile,
                                               const int& first_row, const Softmax<kFp8>& softmax) {
  const Sequence& sequence = work_tile.sequence;
  Factors factors;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int query = work_tile.first_query + first_row + own_row(row);
    const auto [factor, log2_total] = softmax.finish(row, work_tile.sink);
    factors[row] = factor * work_tile.value_scale;
    if (problem.lse.data != nullptr && query < sequence.queries && first_own_column() == 0) {
      const std::int64_t at = problem.lse.offset(sequence.index, work_tile.head, sequence.query_row + query);
      static_cast<float*>(problem.lse.data)[at] = log2_total * std::numbers::ln2_v<float>;
    }
  }
  return factors;
}

}  // namespace ridgeline::ops::attention
