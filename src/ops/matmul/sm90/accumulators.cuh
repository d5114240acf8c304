// A consumer thread's share of a tile.
#pragma once

#include "kernel/arch/sm90/warpgroup.cuh"
#include "kernel/arch/sm90/wgmma.cuh"
#include "ops/matmul/sm90/tiles.h"

namespace ridgeline::ops::matmul::sm90 {

// Where in the tile a consumer thread's first sum lies.
template <Tile kTile>
struct Place {
  int consumer;
  int warp;  // of the consumer

  __device__ __forceinline__ int consumer_column() const { return consumer * kTile.panels() * kPanelColumns; }
  __device__ __forceinline__ int row() const { return 2 * (gpu::lane_index() % 4); }
  __device__ __forceinline__ int column() const { return consumer_column() + (16 * warp) + (gpu::lane_index() / 4); }
};

// How far a thread's ith row and jth column are from its first.
__device__ constexpr int row_offset(int i) { return (8 * (i / 2)) + (i % 2); }
__device__ constexpr int column_offset(int j) { return (kPanelColumns * (j / 2)) + (8 * (j % 2)); }

// A consumer's panels, each transposed: an accumulator's rows are the tile's columns.
template <Tile kTile>
struct Accumulators {
  using Panel = gpu::Accumulator<kTile.rows>;
  Panel panels[kTile.panels()];

  __device__ __forceinline__ float& at(int i, int j) {
    return panels[j / 2].values[(4 * (i / 2)) + (2 * (j % 2)) + (i % 2)];
  }

  __device__ __forceinline__ void pin() {
#pragma unroll
    for (Panel& panel : panels) panel.pin();
  }

  // Replaces each sum by update(sum, i, j).
  template <class Update>
  __device__ __forceinline__ void transform(Update update) {
#pragma unroll
    for (int i = 0; i < kTile.rows / 4; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * kTile.panels(); ++j) at(i, j) = update(at(i, j), i, j);
    }
  }
};

}  // namespace ridgeline::ops::matmul::sm90
