// A thread's part of a tile of accumulators: two rows, which it shares with three other lanes.
#pragma once

#include <array>

#include "kernel/fragment.cuh"
#include "kernel/warp.cuh"

namespace ridgeline::ops::attention {

constexpr int kWarpRows = 16;

using Factors = std::array<float, 2>;  // one for each row

// In its warp's 16 rows, and in the tile.
__device__ __forceinline__ int own_row(int row) { return (gpu::lane_index() / 4) + (8 * row); }
__device__ __forceinline__ int first_own_column() { return 2 * (gpu::lane_index() % 4); }

// Of a thread's value `i`. Columns count from its first.
__device__ __forceinline__ constexpr int row_of(int i) { return i / 2 % 2; }
__device__ __forceinline__ constexpr int column_of(int i) { return (8 * (i / 4)) + (i % 2); }

// Calls use(value, row, column) for each of a thread's values.
template <int kWidth, class Use>
__device__ __forceinline__ void for_each_value(gpu::Fragment<kWidth>& tile, Use use) {
#pragma unroll
  for (int i = 0; i < tile.kValues; ++i) use(tile.values[i], row_of(i), column_of(i));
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
    const float* acc = &tile.values[(column / 2) + (2 * row)];
    const std::uint32_t left = gpu::pack_pair<kDType>(acc[0] * factor, acc[1] * factor);
    const std::uint32_t right = gpu::pack_pair<kDType>(acc[4] * factor, acc[5] * factor);
    const std::uint32_t traded = __shfl_xor_sync(~0U, odd ? left : right, 1);
    if (column < columns - own) *reinterpret_cast<uint2*>(out + column) = {odd ? traded : left, odd ? right : traded};
  }
}

}  // namespace ridgeline::ops::attention
