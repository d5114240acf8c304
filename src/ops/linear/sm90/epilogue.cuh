// Each warp adds the bias to its 16 rows, and turns them into whole lines in its own shared memory.
#pragma once

#include "kernel/gemm/gemv/operands.cuh"
#include "kernel/gemm/sm90/kernel.cuh"
#include "kernel/tile/shared_tile.cuh"
#include "ops/linear/sm90/launch.h"

namespace ridgeline::ops::linear::sm90 {

template <Tile kTile>
struct Epilogue {
  using Accumulators = gpu::Accumulator<kTile.columns>;
  struct Terms {};

  const Parameters& parameters;
  std::byte* staging;
  int first_row;  // of the warp, within the tile

  __device__ __forceinline__ void during(int /*step*/, int /*steps*/) const {}
  __device__ __forceinline__ void prepare(Terms& /*terms*/, bool /*is_last*/) const {}

  __device__ __forceinline__ void write(const WorkTile& tile, Accumulators& acc, Terms /*terms*/,
                                        bool /*is_last*/) const {
    if (parameters.out.dtype == DType::fp32) return write_sums(tile, acc);
    if (parameters.bias.data != nullptr) add_bias(tile, acc);
    parameters.out.dtype == DType::fp16 ? write_as<DType::fp16>(tile, acc) : write_as<DType::bf16>(tile, acc);
  }

 private:
  static constexpr int kChunkColumns = kTile.columns < 64 ? kTile.columns : 64;

  // Their rows are padded to whole pairs.
  __device__ __forceinline__ void write_sums(const WorkTile& tile, const Accumulators& acc) const {
    const int column = tile.column + (2 * (gpu::lane_index() % 4));
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      const int row = tile.row + first_row + (8 * j) + (gpu::lane_index() / 4);
      float* const target = static_cast<float*>(parameters.out.data) + (tile.split * parameters.split_stride) +
                            (row * parameters.out.row_stride) + column;
      const int room = row < parameters.m ? parameters.n - column : 0;
#pragma unroll
      for (int i = 0; i < kTile.columns; i += 8) {
        const float* pair = &acc.values[(i / 2) + (2 * j)];
        if (i < room) *reinterpret_cast<float2*>(target + i) = {pair[0], pair[1]};
      }
    }
  }

  __device__ __forceinline__ void add_bias(const WorkTile& tile, Accumulators& acc) const {
    const matmul::Matrix& bias = parameters.bias;
#pragma unroll
    for (int i = 0; i < kTile.columns / 4; ++i) {
      const int column = tile.column + (i / 2 * 8) + (2 * (gpu::lane_index() % 4)) + (i % 2);
      Pending term;
      term.load_if(column < parameters.n, bias.data, bias.dtype, column * bias.column_stride);
#pragma unroll
      for (int j = 0; j < 2; ++j) acc.values[(i / 2 * 4) + (2 * j) + (i % 2)] += term.as(bias.dtype);
    }
  }

  template <DType kDType>
  __device__ __forceinline__ void write_as(const WorkTile& tile, const Accumulators& acc) const {
#pragma unroll
    for (int first = 0; first < kTile.columns; first += kChunkColumns) {
      stage<kDType>(&acc.values[first / 2]);
      copy_out(tile.row + first_row, tile.column + first);
    }
  }

  using Lines = gpu::SharedTile<16, kLineBytes>;

  template <DType kDType>
  __device__ __forceinline__ void stage(const float* values) const {
    const int lane = gpu::lane_index();
    __syncwarp();
#pragma unroll
    for (int patch = 0; patch < kChunkColumns / 16; ++patch) {
      std::uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        pairs[i] = gpu::pack_pair<kDType>(values[(8 * patch) + (2 * i)], values[(8 * patch) + (2 * i) + 1]);
      gpu::store_patch(gpu::shared_address(staging) + Lines::offset_of(lane % 16, (2 * patch) + (lane / 16)), pairs);
    }
    __syncwarp();
  }

  __device__ __forceinline__ void copy_out(int row, int column) const {
    constexpr int kVectors = kChunkColumns / 8;
    const int vector = gpu::lane_index() % kVectors;
#pragma unroll
    for (int first = 0; first < 16; first += gpu::kWarpThreads / kVectors) {
      const int line = first + (gpu::lane_index() / kVectors);
      const uint4 words = *reinterpret_cast<const uint4*>(staging + Lines::offset_of(line, vector));
      gpu::store_vector_if(row + line < parameters.m && column + (8 * vector) < parameters.n,
                           static_cast<std::uint16_t*>(parameters.out.data) +
                               ((row + line) * parameters.out.row_stride) + column + (8 * vector),
                           __builtin_bit_cast(gpu::Vector, words));
    }
  }
};

}  // namespace ridgeline::ops::linear::sm90
