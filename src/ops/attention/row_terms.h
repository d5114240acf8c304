// The numbers of each query that the backward pass works out first.
#pragma once

#include <cmath>

#include "ops/attention/problem.h"
#include "runtime/quick_math.h"

namespace ridgeline::ops::attention {

// A score's gradient is weight * (dweight - mean). The default stands for no query: all its weights are zero.
struct RowTerm {
  float log2_total = INFINITY;
  float mean = 0;   // of the weights' gradients, less that of the lse
  float shift = 0;  // what is taken off the row's logits first, if its lse is too large to have kept its total

  RIDGELINE_HOST_DEVICE static RowTerm of(const BackwardProblem& problem, int batch, int head, int row,
                                          float dout_dot_out) {
    const auto at = [&](const Heads& tensor) {
      return static_cast<const float*>(tensor.data)[tensor.offset(batch, head, row)];
    };
    const float lse = at(problem.lse);
    if (lse == -INFINITY) return {};
    return {lse * kLog2E, dout_dot_out - (problem.dlse.data == nullptr ? 0 : at(problem.dlse))};
  }

  RIDGELINE_HOST_DEVICE float weight(float score) const { return quick_exp2(fmaf(score - shift, kLog2E, -log2_total)); }
};

// Arrays in scratch, each [heads, blocks of queries, rows of a block].
struct RowTerms {
  float* log2_totals = nullptr;
  float* means = nullptr;
  float* shifts = nullptr;  // only with a mask that is added
  std::int64_t rows_per_head = 0;

  static RowTerms for_rows(const Blocks& blocks) {
    return {.rows_per_head = std::int64_t{blocks.count()} * blocks.size};
  }

  RIDGELINE_HOST_DEVICE std::int64_t index_of(const Blocks& blocks, int sequence, int head, int query) const {
    return (head * rows_per_head) + (std::int64_t{blocks.first(sequence)} * blocks.size) + query;
  }

  RIDGELINE_HOST_DEVICE RowTerm at(std::int64_t index) const {
    return {log2_totals[index], means[index], shifts == nullptr ? 0 : shifts[index]};
  }

  RIDGELINE_HOST_DEVICE void set(std::int64_t index, const RowTerm& term) const {
    log2_totals[index] = term.log2_total;
    means[index] = term.mean;
    if (shifts != nullptr) shifts[index] = term.shift;
  }
};

}  // namespace ridgeline::ops::attention
