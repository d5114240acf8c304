// A consumer thread's share of a tile.
#pragma once

#include "kernel/gemm/sm90/mainloop.cuh"
#include "kernel/tile/shared_tile.cuh"
#include "ops/matmul/sm90/tiles.h"

namespace ridgeline::ops::matmul::sm90 {

using Patch = std::uint32_t[4];  // a thread's share of one, rounded to 16 bits

// In shared memory, where its lines are swizzled.
__device__ __forceinline__ int offset_in_patch(int line, int column) {
  return (line * kLineBytes) + ((2 * column) ^ (line % 8 * 16));
}

// Where in the tile a consumer thread's first sum lies.
template <Tile kTile>
struct Place {
  int consumer;
  int warp;  // of the consumer

  __device__ __forceinline__ int consumer_column() const { return consumer * kTile.panels() * kPanelColumns; }
  __device__ __forceinline__ int row() const { return 2 * (gpu::lane_index() % 4); }
  __device__ __forceinline__ int column() const { return consumer_column() + (16 * warp) + (gpu::lane_index() / 4); }

  __device__ __forceinline__ void sync_consumer() const {
    gpu::sync_threads(gemm::kFirstConsumerBarrier + consumer, gpu::kWarpgroupThreads);
  }

  // Each warp writes its 16 columns.
  __device__ __forceinline__ void store_patch(std::byte* target, const Patch& patch) const {
    const int lane = gpu::lane_index();
    const int offset = offset_in_patch((8 * (lane / 16)) + (lane % 8), (16 * warp) + (lane & 8));
    gpu::store_transposed(gpu::shared_address(target) + offset, patch);
  }

  // The same with a line for each column.
  __device__ __forceinline__ void store_patch_across(std::byte* target, const Patch& patch) const {
    const int lane = gpu::lane_index();
    const auto offset = gpu::SharedTile<kPanelColumns, 2 * kPatchRows>::offset_of((16 * warp) + (lane % 16), lane / 16);
    gpu::store_patch(gpu::shared_address(target) + offset, patch);
  }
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

  template <DType kDType, int kFirst, int kCount>
  __device__ __forceinline__ void pack(Patch (&patches)[kCount]) const {
    constexpr int kPanelPatches = kTile.rows / kPatchRows;
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i) {
      const int patch = kFirst + (i / 4);
      const float* pair = &panels[patch / kPanelPatches].values[(8 * (patch % kPanelPatches)) + (2 * (i % 4))];
      patches[i / 4][i % 4] = gpu::pack_pair<kDType>(pair[0], pair[1]);
    }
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
