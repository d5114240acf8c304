// How a warp of the stream-K kernel multiplies a stage in each format. A stage has a line of each of the tile's rows,
// and then a box of the tokens for each 64 of its columns. A step's scales are loaded while earlier ones run:
// move_to() finds a step's, and each load_scales() gives one step's and moves on along the tile.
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

// Some steps of one tile.
struct StepRun {
  const Problem& problem;
  int layer;
  int tile;  // of the layer
  int step;
  int count;
};

struct WarpPlace {
  int rows;  // which 16
  int half;  // of each line
};

constexpr int kSectorBytes = 32;

template <class T, Format kFormat, int kTokens>
struct Step;

template <class T, int kTokens>
struct Step<T, Format::plain, kTokens> {
  WarpPlace warp;

  static __device__ __forceinline__ void prefetch_scales(const StepRun& /*run*/) {}
  static __device__ __forceinline__ void move_to(const StepRun& /*run*/) {}
  static __device__ __forceinline__ int load_scales(bool /*wanted*/) { return 0; }

  __device__ __forceinline__ void multiply(float (&acc)[kTokens / 8][4], std::uint32_t stage, int /*scales*/) const {
    const WeightTile weights{stage};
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

// A lane takes a whole vector of quantised weights from two rows, and the same columns of its token, which only
// reorders each sum. The lanes of a quad take them in different orders, so that they read different banks.
template <class T, int kTokens, int kEights>
class WholeVectors {
 public:
  using Eight = std::array<std::uint32_t, 4>;  // widened weights of one row

  static __device__ __forceinline__ int vector_of(int half) {
    const int quarter = gpu::lane_index() % 4;
    return (2 * quarter) + (half ^ (quarter / 2));
  }

  __device__ __forceinline__ explicit WholeVectors(WarpPlace warp) {
    const int row = gpu::lane_index() / 4;
    const int swap = kEights == 4 ? gpu::lane_index() % 2 : 0;  // of the vector's halves
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      halves_[i] = WeightTile::offset_of((16 * warp.rows) + row, vector_of(warp.half)) + (8 * (i ^ swap));
      asm("" : "+r"(halves_[i]));  // or each step would work it out again
    }
#pragma unroll
    for (int i = 0; i < kEights; ++i) {
      const int vector = (kEights * vector_of(warp.half)) + (i ^ (2 * swap));
      tokens_[i] =
          WeightTile::kBytes + (vector / 8 * TokenTile<kTokens>::kBytes) + WeightTile::offset_of(row, vector % 8);
      asm("" : "+r"(tokens_[i]));
    }
  }

  __device__ __forceinline__ gpu::Vector weights(std::uint32_t stage, int lower) const {
    const std::uint32_t start = stage + (lower * kEightRows);
    if constexpr (kEights == 2) return __builtin_bit_cast(gpu::Vector, read<uint4>(start + halves_[0]));
    const auto first = read<uint2>(start + halves_[0]);
    const auto second = read<uint2>(start + halves_[1]);
    return {first.x, first.y, second.x, second.y};
  }

  __device__ __forceinline__ void multiply_eight(float (&acc)[kTokens / 8][4], const Eight& top, const Eight& bottom,
                                                 std::uint32_t stage, int eight) const {
#pragma unroll
    for (int i = 0; i < kTokens / 8; ++i) {
      const auto x = read<uint4>(stage + tokens_[eight] + (i * kEightRows));
      gpu::mma_16x8x16<T>(acc[i], {top[0], bottom[0], top[1], bottom[1]}, {x.x, x.y});
      gpu::mma_16x8x16<T>(acc[i], {top[2], bottom[2], top[3], bottom[3]}, {x.z, x.w});
    }
  }

 private:
  static constexpr unsigned kEightRows = 8 * WeightTile::kLineBytes;

  template <class Words>
  static __device__ __forceinline__ Words read(std::uint32_t address) {
    return *static_cast<const Words*>(__cvta_shared_to_generic(address));
  }

  // Within a stage.
  std::uint32_t halves_[2];
  std::uint32_t tokens_[kEights];
};

// A step is one block, whose scale multiplies its sums.
template <class T, int kTokens>
class Step<T, Format::fp8, kTokens> {
 public:
  __device__ __forceinline__ explicit Step(WarpPlace warp) : vectors_(warp) {}

  static __device__ __forceinline__ void prefetch_scales(const StepRun& run) {
    constexpr int kInASector = kSectorBytes / sizeof(float);
    const int step = kInASector * static_cast<int>(threadIdx.x);
    gpu::prefetch_to_l2_if(step < run.count + kInASector - 1, first_of(run) + min(step, run.count - 1));
  }

  __device__ __forceinline__ void move_to(const StepRun& run) { next_ = first_of(run); }

  __device__ __forceinline__ float load_scales(bool wanted) {
    std::uint32_t scale = 0;
    gpu::load_element_if(wanted, scale, next_++);
    return __uint_as_float(scale);
  }

  __device__ __forceinline__ void multiply(float (&acc)[kTokens / 8][4], std::uint32_t stage, float scale) const {
    float part[kTokens / 8][4] = {};
    const gpu::Vector top = vectors_.weights(stage, 0);
    const gpu::Vector bottom = vectors_.weights(stage, 1);
#pragma unroll
    for (int i = 0; i < 2; ++i) vectors_.multiply_eight(part, widened(top, i), widened(bottom, i), stage, i);
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) acc[i / 4][i % 4] += scale * part[i / 4][i % 4];
  }

 private:
  static __device__ __forceinline__ const float* first_of(const StepRun& run) {
    return reinterpret_cast<const float*>(run.problem.scales[run.layer][run.tile]) + run.step;
  }

  static __device__ __forceinline__ std::array<std::uint32_t, 4> widened(const gpu::Vector& words, int half) {
    const auto [a, b] = gpu::widen_e4m3<T>(words[2 * half]);
    const auto [c, d] = gpu::widen_e4m3<T>(words[(2 * half) + 1]);
    return {a, b, c, d};
  }

  WholeVectors<T, kTokens, 2> vectors_;
  const float* next_ = nullptr;
};

// A vector is one block, whose scale multiplies its values exactly.
template <int kTokens>
class Step<__nv_bfloat16, Format::mxfp4, kTokens> {
 public:
  using Scales = std::array<std::uint32_t, 2>;  // of the lane's two rows

  __device__ __forceinline__ explicit Step(WarpPlace warp) : vectors_(warp), warp_(warp) {}

  static __device__ __forceinline__ void prefetch_scales(const StepRun& run) {
    constexpr int kThreadsOfARow = 2 * halves_of(Format::mxfp4);
    const auto thread = static_cast<int>(threadIdx.x);
    const std::byte* const row = row_of(run, thread / kThreadsOfARow);
    const int last = min(kStepBlocks * (run.step + run.count), blocks_of(run)) - 1;
#pragma unroll 1
    for (int first = kStepBlocks * run.step; first < last + kSectorBytes; first += kThreadsOfARow * kSectorBytes) {
      const int block = first + (thread % kThreadsOfARow * kSectorBytes);
      gpu::prefetch_to_l2_if(block < last + kSectorBytes, row + min(block, last));
    }
  }

  __device__ __forceinline__ void move_to(const StepRun& run) {
    const int block = (kStepBlocks * run.step) + Vectors::vector_of(warp_.half);
    blocks_left_ = blocks_of(run) - block;
#pragma unroll
    for (int lower = 0; lower < 2; ++lower)
      next_[lower] = row_of(run, (16 * warp_.rows) + (gpu::lane_index() / 4) + (8 * lower)) + block;
  }

  // Past the end of a row they are zero, wanted or not.
  __device__ __forceinline__ Scales load_scales(bool /*wanted*/) {
    Scales scales{};
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      gpu::load_element_if(blocks_left_ > 0, scales[lower], next_[lower]);
      next_[lower] += kStepBlocks;
    }
    blocks_left_ -= kStepBlocks;
    return scales;
  }

  __device__ __forceinline__ void multiply(float (&acc)[kTokens / 8][4], std::uint32_t stage,
                                           const Scales& scales) const {
    if (__all_sync(gpu::kWholeWarp, max(scales[0], scales[1]) <= gpu::kMostFoldedScale)) [[likely]] {
      multiply_as</*kFolds=*/true>(acc, stage, scales);
    } else {
      multiply_as</*kFolds=*/false>(acc, stage, scales);
    }
  }

 private:
  using Vectors = WholeVectors<__nv_bfloat16, kTokens, 4>;
  static constexpr int kStepBlocks = 8;

  static __device__ __forceinline__ int blocks_of(const StepRun& run) {
    return run.problem.columns / mxfp4::kBlockValues;
  }

  static __device__ __forceinline__ const std::byte* row_of(const StepRun& run, int row) {
    return run.problem.scales[run.layer][min((run.tile * kTileRows) + row, run.problem.layers[run.layer].rows - 1)];
  }

  template <bool kFolds>
  __device__ __forceinline__ void multiply_as(float (&acc)[kTokens / 8][4], std::uint32_t stage,
                                              const Scales& scales) const {
    const gpu::Vector top = vectors_.weights(stage, 0);
    const gpu::Vector bottom = vectors_.weights(stage, 1);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      vectors_.multiply_eight(acc, gpu::widen_e2m1<kFolds>(top[i], scales[0]),
                              gpu::widen_e2m1<kFolds>(bottom[i], scales[1]), stage, i);
  }

  Vectors vectors_;
  WarpPlace warp_;
  const std::byte* next_[2] = {};
  int blocks_left_ = 0;
};

}  // namespace ridgeline::ops::matmul::gemv
