// How a warp of the stream-K kernel multiplies a stage in each format. A stage has a line of each of the tile's rows,
// and then a box of the tokens for each 64 of its columns. A step's Scales are loaded while the one before it runs.
#pragma once

#include "kernel/arch/sm80/mma.cuh"
#include "kernel/tile/shared_tile.cuh"
#include "kernel/widen.cuh"
#include "ops/matmul/gemv/sm90/stream_k.h"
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

template <class T, Format kFormat, int kTokens>
struct Step;

template <class T, int kTokens>
struct Step<T, Format::plain, kTokens> {
  __device__ __forceinline__ void load_scales(const StepPlace& /*place*/, int /*warp*/) {}

  __device__ __forceinline__ void multiply(float (&acc)[kTokens / 8][4], const std::byte* stage, int warp) const {
    const WeightTile weights{gpu::shared_address(stage)};
    const TokenTile<kTokens> tokens{weights.start + WeightTile::kBytes};
#pragma unroll
    for (int slice = 0; slice < kBoxColumns / 16; ++slice) {
      const auto [a] = weights.left(warp, slice);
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

  static __device__ __forceinline__ int vector_of(int turn) {
    const int quarter = gpu::lane_index() % 4;
    return (2 * quarter) + (turn ^ (quarter / 2));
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

  std::uint32_t scale = 0;

  __device__ __forceinline__ void load_scales(const StepPlace& place, int /*warp*/) {
    gpu::load_element_if(true, scale,
                         reinterpret_cast<const float*>(place.problem.scales[place.layer][place.tile]) + place.step);
  }

  __device__ __forceinline__ void multiply(float (&acc)[kTokens / 8][4], const std::byte* stage, int warp) const {
    float part[kTokens / 8][4] = {};
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      const int vector = Vectors::vector_of(turn);
      const gpu::Vector top = Vectors::read(stage, 16 * warp, vector);
      const gpu::Vector bottom = Vectors::read(stage, (16 * warp) + 8, vector);
#pragma unroll
      for (int i = 0; i < 2; ++i)
        Vectors::multiply_eight(part, widened(top, i), widened(bottom, i), stage, (2 * vector) + i);
    }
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

  std::uint32_t scales[2][2];  // by row and turn

  __device__ __forceinline__ void load_scales(const StepPlace& place, int warp) {
    const int rows = place.problem.layers[place.layer].rows;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = (place.tile * kTileRows) + (16 * warp) + (i / 2 * 8) + (gpu::lane_index() / 4);
      const int block = (8 * place.step) + Vectors::vector_of(i % 2);
      scales[i / 2][i % 2] = 0;
      gpu::load_element_if(row < rows && block * mxfp4::kBlockValues < place.problem.columns, scales[i / 2][i % 2],
                           place.problem.scales[place.layer][row] + block);
    }
  }

  __device__ __forceinline__ void multiply(float (&acc)[kTokens / 8][4], const std::byte* stage, int warp) const {
    const int swap = 2 * (gpu::lane_index() % 2);
#pragma unroll
    for (int turn = 0; turn < 2; ++turn) {
      const int vector = Vectors::vector_of(turn);
      const gpu::Vector rows[] = {Vectors::read(stage, 16 * warp, vector),
                                  Vectors::read(stage, (16 * warp) + 8, vector)};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto eight = [&](int half) {
          const std::uint32_t scale = __float_as_uint(mxfp4::value_of_scale(static_cast<int>(scales[half][turn])));
          return gpu::widen_e2m1(swap != 0 ? rows[half][i ^ 2] : rows[half][i], __byte_perm(scale, 0, 0x3232));
        };
        Vectors::multiply_eight(acc, eight(0), eight(1), stage, (4 * vector) + (i ^ swap));
      }
    }
  }
};

}  // namespace ridgeline::ops::matmul::gemv
