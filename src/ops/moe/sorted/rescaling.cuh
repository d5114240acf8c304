// Block scales in fp8. The accumulators are held in units of the current step's scales, and rescaled in place as those
// change. Unlike a second accumulator, that leaves registers for the widest tiles.
#pragma once

#include <cfloat>

#include "kernel/fragment.cuh"
#include "kernel/reduce.cuh"
#include "ops/moe/sorted/passes.h"
#include "runtime/quick_math.h"

namespace ridgeline::ops::moe {

// The scales of a warp's 8 pairs of rows of weights, which start at `pair` of the work tile's.
class WeightScales {
 public:
  using Pair = std::array<float, 2>;

  __device__ __forceinline__ WeightScales(const Matrices& weights, const GroupedTile& tile, int pair)
      : stride_(weights.blocks.strides[2]) {
    pair = min((tile.column_tile * kTilePairs) + pair, weights.pairs() - 1);
    for (int half = 0; half < 2; ++half) rows_[half] = weights.blocks.of_row(tile.group, weights.row_of(pair, half));
  }

  // After the last step the unit is 1.
  __device__ __forceinline__ Pair at(int step, int steps) const {
    return step < steps ? Pair{rows_[0][step * stride_], rows_[1][step * stride_]} : Pair{1, 1};
  }

  static __device__ __forceinline__ Pair ratios(const Pair& from, const Pair& to) {
    const auto unit = [](float scale) { return fabsf(scale) < FLT_MIN ? 0x1p-60F : scale; };
    return {unit(from[0]) * quick_reciprocal(unit(to[0])), unit(from[1]) * quick_reciprocal(unit(to[1]))};
  }

 private:
  const float* rows_[2];
  const std::int64_t& stride_;
};

__device__ __forceinline__ unsigned changes_of(const Activations& in, const GroupedTile& tile, int row) {
  return row < tile.rows ? in.changes[tile.first_row + row] : 0;
}

// Before a step at which some rows' scales change. The whole warp calls this.
template <int kRows, int kWidth, int kStrips>
__device__ __forceinline__ void rescale_rows(gpu::Fragment<kWidth> (&acc)[kStrips], const Activations& in,
                                             const GroupedTile& tile, int step) {
  const int lane = gpu::lane_index();
  float own[ceil_div(kRows, gpu::kWarpThreads)];
#pragma unroll
  for (int first = 0; first < kRows; first += gpu::kWarpThreads) {
    const std::int64_t row = tile.first_row + first + lane;
    const float ratio = first + lane < tile.rows ? in.ratios[(row * in.lines.steps) + step] : 1;
    own[first / gpu::kWarpThreads] = changes_of(in, tile, first + lane) != 0 ? ratio : 1;
  }
#pragma unroll
  for (int i = 0; i < kRows / 4; ++i) {
    const float ratio = __shfl_sync(gpu::kWholeWarp, own[i / 8], (i / 2 % 4 * 8) + (2 * (lane % 4)) + (i % 2));
#pragma unroll
    for (int j = 0; j < 2 * kStrips; ++j) acc[j / 2].values[(i / 2 * 4) + (2 * (j % 2)) + (i % 2)] *= ratio;
  }
}

}  // namespace ridgeline::ops::moe
