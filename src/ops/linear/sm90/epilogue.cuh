// A consumer adds the bias to its rows, and sends them out through shared memory, without waiting for them to leave.
#pragma once

#include "kernel/gemm/gemv/operands.cuh"
#include "kernel/gemm/sm90/kernel.cuh"
#include "kernel/tile/shared_tile.cuh"
#include "ops/linear/sm90/launch.h"

namespace ridgeline::ops::linear::sm90 {

template <Tile kTile>
using Panels = gpu::Accumulator<kTile.columns>[kTile.panels()];

template <Tile kTile>
__device__ __forceinline__ int first_row_of(int consumer, int warp) {
  return (consumer * kTile.panels() * kPanelRows) + (kWarpRows * warp);
}

template <Tile kTile>
struct Epilogue {
  struct Terms {};

  const Parameters& parameters;
  std::byte* staging;
  int consumer;
  int warp;  // of the consumer

  __device__ __forceinline__ void during(int /*step*/, int /*steps*/) const {}
  __device__ __forceinline__ void prepare(Terms& /*terms*/, bool /*is_last*/) const {}

  __device__ __forceinline__ void write(const WorkTile& tile, Panels<kTile>& acc, Terms /*terms*/,
                                        bool /*is_last*/) const {
    if (parameters.out.dtype == DType::fp32) return write_sums(tile, acc);
    if (parameters.bias.data != nullptr) add_bias(tile, acc);
    parameters.out.dtype == DType::fp16 ? write_as<DType::fp16>(tile, acc) : write_as<DType::bf16>(tile, acc);
  }

 private:
  static constexpr int kBoxColumns = kTile.box_columns();
  static constexpr int kBoxLineBytes = 2 * kBoxColumns;
  static constexpr int kPanelBoxes = kTile.columns / kBoxColumns;
  static constexpr int kStagedBoxes = kTile.staged_columns / kBoxColumns;
  static_assert(kTile.panels() * kPanelBoxes % kStagedBoxes == 0);

  // Their rows are padded to whole pairs.
  __device__ __forceinline__ void write_sums(const WorkTile& tile, const Panels<kTile>& acc) const {
    const int column = tile.column + (2 * (gpu::lane_index() % 4));
#pragma unroll
    for (int j = 0; j < 2 * kTile.panels(); ++j) {
      const int row =
          tile.row + first_row_of<kTile>(consumer, warp) + (j / 2 * kPanelRows) + (j % 2 * 8) + (gpu::lane_index() / 4);
      float* const target = static_cast<float*>(parameters.out.data) + (tile.split * parameters.split_stride) +
                            (row * parameters.out.row_stride) + column;
      const int room = row < parameters.m ? parameters.n - column : 0;
#pragma unroll
      for (int i = 0; i < kTile.columns; i += 8) {
        const float* pair = &acc[j / 2].values[(i / 2) + (j % 2 * 2)];
        if (i < room) *reinterpret_cast<float2*>(target + i) = {pair[0], pair[1]};
      }
    }
  }

  __device__ __forceinline__ void add_bias(const WorkTile& tile, Panels<kTile>& acc) const {
    const matmul::Matrix& bias = parameters.bias;
#pragma unroll
    for (int i = 0; i < kTile.columns / 4; ++i) {
      const int column = tile.column + (i / 2 * 8) + (2 * (gpu::lane_index() % 4)) + (i % 2);
      Pending term;
      term.load_if(column < parameters.n, bias.data, bias.dtype, column * bias.column_stride);
#pragma unroll
      for (int j = 0; j < 2 * kTile.panels(); ++j)
        acc[j / 2].values[(i / 2 * 4) + (j % 2 * 2) + (i % 2)] += term.as(bias.dtype);
    }
  }

  // The warp's rows of a box.
  template <DType kDType>
  static __device__ __forceinline__ void stage(std::byte* lines, const float* values) {
    const auto lane = static_cast<unsigned>(gpu::lane_index());
    const std::uint32_t first =
        gpu::shared_address(lines) + gpu::SharedTile<kWarpRows, kBoxLineBytes>::offset_of(lane % 16, lane / 16);
#pragma unroll
    for (unsigned patch = 0; patch < kBoxLineBytes / 32; ++patch) {
      std::uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        pairs[i] = gpu::pack_pair<kDType>(values[(8 * patch) + (2 * i)], values[(8 * patch) + (2 * i) + 1]);
      gpu::store_patch(first ^ (32 * patch), pairs);
    }
  }

  // A box has a whole panel's rows, since many small stores would fill TMA's queue and stall their warps.
  template <DType kDType>
  __device__ __forceinline__ void write_as(const WorkTile& tile, const Panels<kTile>& acc) const {
    const auto room_of = [&](int box) { return staging + (box % kStagedBoxes * kPanelRows * kBoxLineBytes); };
    const auto sync = [&] { gpu::sync_threads(kFirstConsumerBarrier + consumer, gpu::kWarpgroupThreads); };
#pragma unroll
    for (int first = 0; first < kTile.panels() * kPanelBoxes; first += kStagedBoxes) {
      gpu::wait_until_stores_read();
      sync();
#pragma unroll
      for (int box = first; box < first + kStagedBoxes; ++box) {
        stage<kDType>(room_of(box) + (warp * kWarpRows * kBoxLineBytes),
                      &acc[box / kPanelBoxes].values[box % kPanelBoxes * kBoxColumns / 2]);
      }
      gpu::publish_shared_writes();
      sync();
      if (warp == 0 && gpu::elect_one()) {
#pragma unroll
        for (int box = first; box < first + kStagedBoxes; ++box) {
          const int at[] = {tile.column + (box % kPanelBoxes * kBoxColumns),
                            tile.row + first_row_of<kTile>(consumer, 0) + (box / kPanelBoxes * kPanelRows), 0, 0};
          gpu::store_box(parameters.maps[2], at, room_of(box));
        }
        gpu::commit_stores();
      }
      __syncwarp();
    }
  }
};

}  // namespace ridgeline::ops::linear::sm90
