// The Score policy and the mask, applied to a warp's fragment of dots.
#pragma once

#include "ops/attention/tiled/forward_work_tile.h"
#include "ops/attention/tiled/fragments.cuh"

namespace ridgeline::ops::attention {

// Steps are `width` columns each, from `first`. This holds those in which a warp's rows see every column.
class UnmaskedSteps {
 public:
  UnmaskedSteps() = default;
  __device__ __forceinline__ UnmaskedSteps(const KeyRange& by_all, int first, int width, int repeats = 1)
      : begin_(repeats * ceil_div(max(by_all.begin - first, 0), width)),
        end_(repeats * (max(by_all.end - first, 0) / width)) {}

  __device__ __forceinline__ bool contains(int step) const { return step >= begin_ && step < end_; }

 private:
  int begin_ = 0;
  int end_ = 0;
};

// A bit for each of a thread's columns that come before `end`, which counts from its first.
__device__ __forceinline__ unsigned columns_before(int end) {
  const auto columns = static_cast<unsigned>(max(end, 0));
  return __funnelshift_lc(~0U, 0, (2 * (columns / 8)) + min(columns % 8, 2U));
}

// Sets to -inf what the 16 rows of a warp do not see, and all of its rows from `rows` on.
template <int kWidth>
__device__ __forceinline__ void hide(gpu::Fragment<kWidth>& tile, const Mask& mask, int first_row, int first_column,
                                     int rows = kWarpRows) {
  static_assert(kWidth <= 128, "a row's values have a bit each in one word, which ptxas moves to predicates in bulk");
  const int own = first_column + first_own_column();
  const auto seen_by = [&](int row) {
    const KeyRange seen = mask.seen_by(first_row + row);
    return row < rows ? columns_before(seen.end - own) & ~columns_before(seen.begin - own) : 0;
  };
  const unsigned seen[] = {seen_by(own_row(0)), seen_by(own_row(1))};
#pragma unroll
  for (int row = 0; row < 2; ++row) {
#pragma unroll
    for (int bit = 0; bit < kWidth / 4; ++bit) {
      float& value = tile.values[(4 * (bit / 2)) + (2 * row) + (bit % 2)];
      value = (seen[row] & (1U << bit)) != 0 ? value : -INFINITY;
    }
  }
}

// For transposed scores. Keys past the end are zeros, but their weights could still overflow.
template <int kWidth>
__device__ __forceinline__ void hide_queries(gpu::Fragment<kWidth>& scores, const Sequence& sequence, int first_key,
                                             int first_query) {
  hide(scores, sequence.mask.transposed(sequence.queries), first_key, first_query, sequence.mask.keys - first_key);
}

// In the cheapest form that holds all of a warp's values.
template <int kWidth>
__device__ __forceinline__ void apply_cap(gpu::Fragment<kWidth>& tile, const SoftCap& cap) {
  float peaks[2] = {};
  for_each_value(tile, [&](float value, int row, int) { peaks[row] = fmaxf(peaks[row], fabsf(value)); });
  const float peak = fmaxf(peaks[0], peaks[1]);
  if (__all_sync(~0U, cap.is_small(peak))) [[likely]] {
    for_each_value(tile, [&](float& value, int, int) { value = cap.of_small(value); });
  } else if (__all_sync(~0U, cap.is_medium(peak))) {
    for_each_value(tile, [&](float& value, int, int) { value = cap.of_medium(value); });
  } else {
    for_each_value(tile, [&](float& value, int, int) { value = cap.of(value); });
  }
}

// A forward step needs this unless its score folds and its rows see every key.
template <int kKeys>
__device__ __forceinline__ void apply_score(gpu::Fragment<kKeys>& dots, const ForwardWorkTile& work_tile, int first_row,
                                            int step) {
  if (const Score score = work_tile.score; !score.folds())
    for_each_value(dots, [&](float& dot, int, int) { dot = score.logit(dot); });
  hide(dots, work_tile.sequence.mask, work_tile.first_query + first_row, work_tile.first_key + (step * kKeys));
}

// For a backward step's transposed dots: the logs of their weights. The terms are as of_column() takes them.
template <int kQueries>
__device__ __forceinline__ void to_log2_weights(gpu::Fragment<kQueries>& dots, Score score, const float* log2_totals) {
  const Score base_2 = score.in_base_2();
  for_each_value(dots,
                 [&](float& dot, int, int column) { dot = base_2.logit_minus(dot, of_column(log2_totals, column)); });
}

}  // namespace ridgeline::ops::attention
