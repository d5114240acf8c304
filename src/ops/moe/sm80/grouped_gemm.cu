// Both GEMMs on mma.sync. As on wgmma, the weights are the first operand: a warp has two strips of 8 pairs of rows.
#include "kernel/gemm/sm80/mainloop.cuh"
#include "kernel/launch_order.cuh"
#include "kernel/tile/shared_tile.cuh"
#include "kernel/tile/tile_loader.cuh"
#include "ops/moe/sm80/launch.h"
#include "ops/moe/sorted/codes.cuh"
#include "ops/moe/sorted/rescaling.cuh"
#include "ops/moe/sorted/results.cuh"

namespace ridgeline::ops::moe::sm80 {
namespace {

using gpu::kChunkBytes;

constexpr int kStripPairs = gpu::kPatchRows / 2;
constexpr int kStrips = kTileThreads / kThreads;
constexpr int kLineChunks = kLineBytes / kChunkBytes;
using WeightLines = gpu::SharedTile<2 * kTilePairs, kLineBytes>;

// The thread of the packed layout that this one stands for in a strip.
__device__ __forceinline__ int thread_in(int strip) {
  return (strip * kThreads) + static_cast<int>(gpu::fresh_thread_index());
}

__device__ __forceinline__ int own_row_tile(const Gemm& gemm) {
  return static_cast<int>(blockIdx.x / static_cast<unsigned>(gemm.weights.tiles()));
}

// Finding it again spares the main loop's registers.
__device__ __forceinline__ GroupedTile own_work_tile(const Gemm& gemm) {
  return gemm.sorting.bands[own_row_tile(gemm)].work_tile(static_cast<int>(blockIdx.x), gemm.weights.tiles());
}

// Copies a work tile's steps in turn.
template <Encoding kEncoding, int kRows>
class Producer {
 public:
  static constexpr int kParts = 1;
  static constexpr int kFilledStages = 0;

  __device__ __forceinline__ Producer(const Gemm& gemm, const GroupedTile& work_tile)
      : gemm_(gemm),
        rows_(gemm.in.lines.line(0, work_tile.first_row) + own_byte()),
        row_bytes_((round_up<int>(work_tile.rows, kSwizzleRows) * kLineBytes) - own_byte()) {
    const Matrices& weights = gemm.weights;
    if constexpr (is_packed(kEncoding)) {
      weights_ = weights.packed_step<FormatOf<kEncoding>>(work_tile.group, work_tile.column_tile, 0) + own_byte();
    } else {
      const int pair = (work_tile.column_tile * kTilePairs) + (own_line() % kStripPairs);
      const std::int64_t row =
          (std::int64_t{work_tile.group} * weights.rows) + weights.row_of(pair, own_line() / kStripPairs);
      weights_ = weights.data + (row * weight_row_bytes()) + (own_byte() % kLineBytes);
      pairs_left_ = weights.pairs() - pair;
    }
  }

  __device__ __forceinline__ void copy(std::uint32_t stage, int /*part*/) {
    if (step_ < gemm_.in.lines.steps) {
      copy_weights(stage);
      copy_run<kRows * kLineBytes>(stage + kWeightBytes, rows_, row_bytes_);
      rows_ += std::int64_t{gemm_.in.lines.rows} * kLineBytes;
      ++step_;
    }
    gpu::commit_copies();
  }

 private:
  static constexpr int kWeightBytes = weight_bytes_of_a_step(kEncoding);

  static __device__ __forceinline__ int own_byte() { return static_cast<int>(threadIdx.x) * kChunkBytes; }
  static __device__ __forceinline__ int own_line() { return static_cast<int>(threadIdx.x / kLineChunks); }
  __device__ __forceinline__ int weight_row_bytes() const {
    return gemm_.weights.columns * (multiplies_fp8(kEncoding) ? 1 : 2);
  }

  // `source` and `bytes` count from the thread's own first chunk.
  template <int kMostBytes>
  static __device__ __forceinline__ void copy_run(std::uint32_t target, const std::byte* source, int bytes) {
#pragma unroll
    for (int at = 0; at < kMostBytes; at += kThreads * kChunkBytes)
      gpu::copy_async_if<kChunkBytes>(at < bytes, target + own_byte() + at, source + at);
  }

  // A strip of dense weights has the first rows of its pairs, and then their second rows.
  __device__ __forceinline__ void copy_weights(std::uint32_t stage) {
    if constexpr (is_packed(kEncoding)) {
      copy_run<kWeightBytes>(stage, weights_, kWeightBytes - own_byte());
      weights_ += kWeightBytes;
    } else {
      static_assert(kThreads / kLineChunks == gpu::kPatchRows);
      const bool in_row = (step_ * kLineBytes) + (own_byte() % kLineBytes) < weight_row_bytes();
      const std::uint32_t target = stage + WeightLines::offset_of(own_line(), threadIdx.x % kLineChunks);
      const int strip_bytes = gemm_.weights.row_of(kStripPairs, 0) * weight_row_bytes();
#pragma unroll
      for (int strip = 0; strip < kTilePairs / kStripPairs; ++strip) {
        gpu::copy_vector_async(target + (strip * gpu::kPatchRows * kLineBytes), weights_ + (strip * strip_bytes),
                               in_row && strip * kStripPairs < pairs_left_);
      }
      weights_ += kLineBytes;
    }
  }

  const Gemm& gemm_;
  const std::byte* rows_;
  int row_bytes_;
  const std::byte* weights_;
  int pairs_left_ = 0;
  int step_ = 0;
};

template <Encoding kEncoding, int kRows, int kMostRows>
__device__ __forceinline__ void multiply_stage(gpu::Fragment<kMostRows> (&acc)[kStrips], std::uint32_t stage) {
  constexpr DType kRowType = multiplies_fp8(kEncoding) ? DType::e4m3 : DType::bf16;
  constexpr DType kWeightType = kEncoding == Encoding::mxfp4_to_e5m2 ? DType::e5m2 : kRowType;
  const gpu::SharedTile<kMostRows, kLineBytes> rows{stage + weight_bytes_of_a_step(kEncoding)};
  const auto multiply = [&](auto weights) __attribute__((always_inline)) {
    gpu::multiply_patches<kWeightType, kLineBytes / gpu::kPatchBytes, kRowType, kRows, /*kFastSums=*/true>(
        acc, weights, [&](int row, int slice) { return rows.right(row, slice); });
  };
  if constexpr (is_packed(kEncoding)) {
    using OwnCodes = Codes<FormatOf<kEncoding>>;
    const auto* step = static_cast<const std::byte*>(__cvta_shared_to_generic(stage));
    const OwnCodes codes[kStrips] = {OwnCodes::read(step, thread_in(0)), OwnCodes::read(step, thread_in(1))};
    multiply([&](int strip, int slice) { return __builtin_bit_cast(gpu::Patch, codes[strip].widen(slice)); });
  } else {
    multiply(
        [&](int strip, int slice) { return WeightLines{stage}.left(thread_in(strip) / gpu::kWarpThreads, slice); });
  }
}

// Each of a few widths has a loop of its own, and fills the first of the accumulators.
template <Encoding kEncoding, int kMostRows, int kStep = (kMostRows > 64 ? 32 : kMostRows / 4), int kRows = kStep>
__device__ __forceinline__ void multiply(const Gemm& gemm, const GroupedTile& work_tile,
                                         gpu::Fragment<kMostRows> (&acc)[kStrips]) {
  if constexpr (kRows < kMostRows) {
    if (work_tile.rows > kRows) return multiply<kEncoding, kMostRows, kStep, kRows + kStep>(gemm, work_tile, acc);
  }
  constexpr Tile kTile{kEncoding, kMostRows};
  Producer<kEncoding, kRows> producer(gemm, work_tile);
  const int steps = gemm.in.lines.steps;
  unsigned changes = 0;
#pragma unroll
  for (int row = 0; multiplies_fp8(kEncoding) && row < kRows; row += gpu::kWarpThreads)
    changes |= changes_of(gemm.in, work_tile, row + gpu::lane_index());
  int step = 0;
  run_mainloop<kTile.stages(), kTile.stage_bytes()>(
      producer, WholeStage{}, steps, [&](std::uint32_t stage, bool) __attribute__((always_inline)) {
        multiply_stage<kEncoding, kRows>(acc, stage);
        if (kEncoding == Encoding::e4m3 && gemm.weights.blocks.data != nullptr) {
#pragma unroll
          for (int strip = 0; strip < kStrips; ++strip) {
            const WeightScales scales(gemm.weights, work_tile, thread_in(strip) / 4);
            const WeightScales::Pair ratios = WeightScales::ratios(scales.at(step, steps), scales.at(step + 1, steps));
#pragma unroll
            for (int i = 0; i < kRows / 2; ++i) acc[strip].values[i] *= ratios[i / 2 % 2];
          }
        }
        ++step;
        if (multiplies_fp8(kEncoding) &&
            __any_sync(gpu::kWholeWarp, step < steps && (changes >> (step % 32) & 1U) != 0))
          rescale_rows<kRows>(acc, gemm.in, own_work_tile(gemm), step);
      });
}

// Takes the pipeline's place. Its rows are padded to spread them over the banks.
template <int kRows>
struct Staging {
  std::byte rows[kRows][(4 * kTilePairs) + kChunkBytes];
  float row_scales[kRows];
};

// Hidden values past the weights' end are zeros, since the next GEMM reads whole lines.
template <int kRows>
__device__ __forceinline__ void copy_out(const Gemm& gemm, const GroupedTile& work_tile, const Staging<kRows>& staging,
                                         int result_bytes) {
  const Lines& hidden = gemm.hidden.lines;
  const int first = work_tile.column_tile * (kTilePairs * result_bytes / kChunkBytes);
  const int row_vectors = gemm.weights.pairs() * result_bytes / kChunkBytes;
  const bool is_last = work_tile.column_tile + 1 == gemm.weights.tiles();
  const int end = gemm.is_gated() ? hidden.row_vectors() : row_vectors;
  const int vectors = is_last ? end - first : kTilePairs * result_bytes / kChunkBytes;
  for (auto i = static_cast<int>(threadIdx.x); i < work_tile.rows * vectors; i += kThreads) {
    const int row = work_tile.first_row + (i / vectors);
    const int index = first + (i % vectors);
    std::byte* const target = !gemm.is_gated()
                                  ? gemm.outputs + (kChunkBytes * ((std::int64_t{row} * row_vectors) + index))
                                  : hidden.vector(row, index);
    *reinterpret_cast<uint4*>(target) =
        index < row_vectors ? reinterpret_cast<const uint4*>(staging.rows[i / vectors])[i % vectors] : uint4{};
  }
}

template <int kRows>
__device__ __forceinline__ void write(const Gemm& gemm, const GroupedTile& work_tile,
                                      const gpu::Fragment<kRows> (&acc)[kStrips]) {
  auto& staging = *reinterpret_cast<Staging<kRows>*>(gpu::dynamic_shared_memory());
  const PairTerms terms[kStrips] = {PairTerms::of(gemm.weights, work_tile, thread_in(0) / 4),
                                    PairTerms::of(gemm.weights, work_tile, thread_in(1) / 4)};
  const float own_scale = row_scale(gemm.in, work_tile, static_cast<int>(threadIdx.x));
  __syncthreads();
  if (threadIdx.x < kRows) staging.row_scales[threadIdx.x] = own_scale;
  __syncthreads();
  int result_bytes = 0;
  with_finish(gemm, [&](auto finish) __attribute__((always_inline)) {
    using Result = decltype(finish(0, 0));
    result_bytes = sizeof(Result);
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) {
      if (i % 8 == 0 && 4 * i >= work_tile.rows) break;
      const unsigned row = (i / 2 * 8) + (2 * (threadIdx.x % 4)) + (i % 2);
      const float scale = staging.row_scales[row];
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        reinterpret_cast<Result*>(staging.rows[row])[thread_in(strip) / 4] = terms[strip].result(
            finish, scale, [&](int half) { return acc[strip].values[(i / 2 * 4) + (2 * half) + (i % 2)]; });
      }
    }
  });
  __syncthreads();
  copy_out(gemm, work_tile, staging, result_bytes);
}

template <Encoding kEncoding, int kMostRows>
__global__ void __launch_bounds__(kThreads, kMostRows == 32 ? 4 : 2)
    moe_grouped_gemm(const __grid_constant__ Gemm gemm) {
  static_assert(kMostRows <= kThreads && sizeof(Staging<kMostRows>) <= Tile{kEncoding, kMostRows}.shared_bytes());
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  if (own_row_tile(gemm) >= gemm.sorting.totals->tiles) return;
  gpu::Fragment<kMostRows> acc[kStrips] = {};
  multiply<kEncoding>(gemm, own_work_tile(gemm), acc);
  write(gemm, own_work_tile(gemm), acc);
}

template <Encoding kEncoding>
constexpr std::array kInstances{moe_grouped_gemm<kEncoding, tile_of(kEncoding, 0).rows>,
                                moe_grouped_gemm<kEncoding, tile_of(kEncoding, 1).rows>,
                                moe_grouped_gemm<kEncoding, tile_of(kEncoding, 2).rows>};

}  // namespace

KernelFunction instance_for(Encoding encoding, std::size_t width) {
  constexpr std::array kAll{kInstances<Encoding::bf16>, kInstances<Encoding::e4m3>, kInstances<Encoding::mxfp4_to_e5m2>,
                            kInstances<Encoding::mxfp4_to_bf16>};
  return kAll.at(static_cast<std::size_t>(encoding)).at(width);
}

}  // namespace ridgeline::ops::moe::sm80
