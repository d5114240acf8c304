#pragma once

#include "kernel/warp.cuh"
#include "ops/matmul/sm80/tiles.h"

namespace ridgeline::ops::matmul::sm80 {

// Where in the tile a warp's accumulators start.
template <Tile kTile>
struct WarpPlace {
  static constexpr unsigned kAcross = kTile.columns / kTile.warp_columns;

  static __device__ __forceinline__ int index() { return static_cast<int>(threadIdx.x / gpu::kWarpThreads); }
  static __device__ __forceinline__ int row() { return static_cast<int>(index() / kAcross) * kTile.warp_rows; }
  static __device__ __forceinline__ int column() { return static_cast<int>(index() % kAcross) * kTile.warp_columns; }
};

}  // namespace ridgeline::ops::matmul::sm80
