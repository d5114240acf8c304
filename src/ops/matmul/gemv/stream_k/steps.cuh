// How a warp of the stream-K kernel multiplies a stage in each format. A stage has a line of each of the tile's rows,
// and then a box of the tokens for each 64 of its columns. A step's scales are loaded while the one before it runs:
// move_to() finds a step's, and each load_scales() takes one step's and moves on along the tile.
#pragma once

#include "kernel/arch/sm80/mma.cuh"
#include "kernel/tile/shared_tile.cuh"
#include "kernel/widen.cuh"
#include "ops/matmul/gemv/stream_k/plan.h"
#include "ops/mxfp4/format.h"

namespace ridgeline::ops::matmul::gemv {

using WeightTile = gpu::SharedTile<kTileRows, 2 * kBoxColumns>;
template <int kTokens>
using TokenTile = gpu::SharedTile<kTokens, 2 * kBoxColumns>;

// Where a step lies in its layer.
struct StepPlace {
  const Problem& problem;
  int layer;
  int tile;
  int step;
};

struct WarpPlace {
  int rows;  // which 16
  int half;  // of each line
};

template <class T, Format kFormat, int kTokens>
struct Step;

template <class T, int kTokens>
struct Step<T, Format::plain, kTokens> {
  static __device__ __forceinline__ void move_to(const StepPlace& /*place*/, WarpPlace /*warp*/) {}
  static __device__ __forceinline__ void load_scales() {}

  __device__ __forceinline__ void multiply(float (&acc)[kTokens / 8][4], const std::byte* stage, WarpPlace warp) const {
    const WeightTile weights{gpu::shared_address(stage)};
    const TokenTile<kTokens> tokens{weights.start + WeightTile::kBytes};
#pragma unroll
    for (int slice = 0; slice < kBoxColumns / 16; ++slice) {
      const auto [a] = weights.left(warp.rows, slice);
#pragma unroll
      for (int i = 0; i < kTokens / 16; ++i) {
        const auto [b] = tokens.right(i, slice);
        gpu::mma_16x8x16<T>(acc[2 * i], a, {b[0], b[1]});
        gpu::mma_16x8x16<T>(acc[(2 * i) + 1], a, {b[2], b[3]});
      }
    }
  }
};

// A lane takes whole vectors of quantised weights, and the same columns of its token, which only reorders each sum. The
// lanes of a quad take them in different orders, so that they read different banks.
template <class T, int kTokens>
struct WholeVectors {
  using Eight = std::array<std::uint32_t, 4>;  // widened weights of one row

  static __device__ __forceinline__ int vector_of(int half) {
    const int quarter = gpu::lane_index() % 4;
    return (2 * quarter) + (half ^ (quarter / 2));
  }

  static __device__ __forceinline__ gpu::Vector read(const std::byte* tile, int first_row, int vector) {
    const std::byte* const address = tile + WeightTile::offset_of(first_row + (gpu::lane_index() / 4), vector);
    return __builtin_bit_cast(gpu::Vector, *reinterpret_cast<const uint4*>(address));
  }

  // `vector` counts the tokens' within the step.
  static __device__ __forceinline__ void multiply_eight(float (&acc)[kTokens / 8][4], const Eight& top,
                                                        const Eight& bottom, const std::byte* stage, int vector) {
    const std::byte* const box = stage + WeightTile::kBytes + (vector / 8 * TokenTile<kTokens>::kBytes);
#pragma unroll
    for (int i = 0; i < kTokens / 8; ++i) {
      const gpu::Vector x = read(box, 8 * i, vector % 8);
      gpu::mma_16x8x16<T>(acc[i], {top[0], bottom[0], top[1], bottom[1]}, {x[0], x[1]});
      gpu::mma_16x8x16<T>(acc[i], {top[2], bottom[2], top[3], bottom[3]}, {x[2], x[3]});
    }
  }
};

// A step is one block, whose scale multiplies its sums.
template <class T, int kTokens>
struct Step<T, Format::fp8, kTokens> {
  using Vectors = WholeVectors<T, kTokens>;

  const float* next = nullptr;
  std::uint32_t scale = 0;

  __device__ __forceinline__ void move_to(const StepPlace& place, WarpPlace /*warp*/) {
    next = reinterpret_cast<const float*>(place.problem.scales[place.layer][place.tile]) + place.step;
  }
  __device__ __forceinline__ void load_scales() { gpu::load_element_if(true, scale, next++); }

  __device__ __forceinline__ void multiply(float (&acc)[kTokens / 8][4], const std::byte* stage, WarpPlace warp) const {
    float part[kTokens / 8][4] = {};
    const int vector = Vectors::vector_of(warp.half);
    const gpu::Vector top = Vectors::read(stage, 16 * warp.rows, vector);
    const gpu::Vector bottom = Vectors::read(stage, (16 * warp.rows) + 8, vector);
#pragma unroll
    for (int i = 0; i < 2; ++i)
      Vectors::multiply_eight(part, widened(top, i), widened(bottom, i), stage, (2 * vector) + i);
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) acc[i / 4][i % 4] += __uint_as_float(scale) * part[i / 4][i % 4];
  }

  static __device__ __forceinline__ std::array<std::uint32_t, 4> widened(const gpu::Vector& words, int half) {
    const auto [a, b] = gpu::widen_e4m3<T>(words[2 * half]);
    const auto [c, d] = gpu::widen_e4m3<T>(words[(2 * half) + 1]);
    return {a, b, c, d};
  }
};

// A vector is one block, whose scale multiplies its values exactly.
template <int kTokens>
struct Step<__nv_bfloat16, Format::mxfp4, kTokens> {
  using Vectors = WholeVectors<__nv_bfloat16, kTokens>;

  const std::byte* next[2] = {};  // of the lane's two rows
  int blocks_left = 0;
  std::uint32_t scales[2] = {};

  __device__ __forceinline__ void move_to(const StepPlace& place, WarpPlace warp) {
    const Rows& rows = place.problem.scales[place.layer];
    const int last = place.problem.layers[place.layer].rows - 1;
    const int row = (place.tile * kTileRows) + (16 * warp.rows) + (gpu::lane_index() / 4);
    const int block = (8 * place.step) + Vectors::vector_of(warp.half);
    blocks_left = (place.problem.columns / mxfp4::kBlockValues) - block;
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) next[lower] = rows[min(row + (8 * lower), last)] + block;
    gpu::prefetch_to_l2_if(true, rows[min(row + (8 * warp.half) + kTileRows, last)]);
  }

  __device__ __forceinline__ void load_scales() {
    constexpr int kAhead = 32;
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      gpu::prefetch_to_l2_if(blocks_left > kAhead && blocks_left % kAhead == 0, next[lower] + kAhead);
      scales[lower] = 0;
      gpu::load_element_if(blocks_left > 0, scales[lower], next[lower]);
      next[lower] += 8;
    }
    blocks_left -= 8;
  }

  __device__ __forceinline__ void multiply(float (&acc)[kTokens / 8][4], const std::byte* stage, WarpPlace warp) const {
    if (__all_sync(gpu::kWholeWarp, max(scales[0], scales[1]) <= gpu::kMostFoldedScale)) [[likely]] {
      multiply_as</*kFolds=*/true>(acc, stage, warp);
    } else {
      multiply_as</*kFolds=*/false>(acc, stage, warp);
    }
  }

  template <bool kFolds>
  __device__ __forceinline__ void multiply_as(float (&acc)[kTokens / 8][4], const std::byte* stage,
                                              WarpPlace warp) const {
    const int swap = 2 * (gpu::lane_index() % 2);
    const int vector = Vectors::vector_of(warp.half);
    const gpu::Vector rows[] = {Vectors::read(stage, 16 * warp.rows, vector),
                                Vectors::read(stage, (16 * warp.rows) + 8, vector)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto eight = [&](int lower) {
        return gpu::widen_e2m1<kFolds>(swap != 0 ? rows[lower][i ^ 2] : rows[lower][i], scales[lower]);
      };
      Vectors::multiply_eight(acc, eight(0), eight(1), stage, (4 * vector) + (i ^ swap));
    }
  }
};

}  // namespace ridgeline::ops::matmul::gemv
