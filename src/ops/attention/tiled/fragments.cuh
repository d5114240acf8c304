// A thread's part of a tile of sums: two rows, which it shares with three other lanes.
#pragma once

#include <array>

#include "kernel/fragment.cuh"
#include "kernel/warp.cuh"
#include "ops/attention/sequences.h"

namespace ridgeline::ops::attention {

constexpr int kWarpRows = 16;

using Factors = std::array<float, 2>;  // one for each row

// In its warp's 16 rows, and in the tile.
__device__ __forceinline__ int own_row(int row) { return (gpu::lane_index() / 4) + (8 * row); }
__device__ __forceinline__ int first_own_column() { return 2 * (gpu::lane_index() % 4); }

// Calls use(value, row, column) for each of a thread's values. Columns count from its first.
template <int kWidth, class Use>
__device__ __forceinline__ void for_each_value(gpu::Fragment<kWidth>& tile, Use use) {
#pragma unroll
  for (int i = 0; i < tile.kValues; ++i) use(tile.values[i], i / 2 % 2, (8 * (i / 4)) + (i % 2));
}

// From numbers in shared memory, one for each column, that start at the thread's first.
__device__ __forceinline__ float of_column(const float* numbers, int column) {
  const float2 pair = reinterpret_cast<const float2*>(numbers)[column / 2];
  return column % 2 == 0 ? pair.x : pair.y;
}

template <class Merge>
__device__ __forceinline__ float over_row(float value, Merge merge) {
  value = merge(value, __shfl_xor_sync(~0U, value, 1));
  return merge(value, __shfl_xor_sync(~0U, value, 2));
}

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

// Writes the first `columns` of one of the two rows, which starts at data[start]. Neighbouring lanes trade pairs, so
// that the four lanes of a row fill a 32-byte sector with each store.
template <DType kDType, int kWidth>
__device__ __forceinline__ void write_row(const gpu::Fragment<kWidth>& tile, int row, float factor, void* data,
                                          std::int64_t start, int columns) {
  const bool odd = gpu::lane_index() % 2 != 0;
  const int own = (odd ? 8 : 0) + (2 * (gpu::lane_index() & 2));
  auto* out = static_cast<std::uint16_t*>(data) + start + own;
#pragma unroll
  for (int column = 0; column < kWidth; column += 16) {
    const float* sums = &tile.values[(column / 2) + (2 * row)];
    const std::uint32_t left = gpu::pack_pair<kDType>(sums[0] * factor, sums[1] * factor);
    const std::uint32_t right = gpu::pack_pair<kDType>(sums[4] * factor, sums[5] * factor);
    const std::uint32_t traded = __shfl_xor_sync(~0U, odd ? left : right, 1);
    if (column < columns - own) *reinterpret_cast<uint2*>(out + column) = {odd ? traded : left, odd ? right : traded};
  }
}

}  // namespace ridgeline::ops::attention
