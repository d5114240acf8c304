// The GEMV's operands for packed MXFP4, whose values of k are in mma.sync's own order.
#pragma once

#include "kernel/gemm/gemv/operands.cuh"
#include "ops/moe/matrices.h"
#include "ops/moe/sorted/codes.cuh"

namespace ridgeline::ops::moe::few {

constexpr int kStripCodeBytes = 16 * gpu::kWarpThreads;
constexpr int kStripScaleBytes = gemm::kStripPairs * ToBf16::kWords;
static_assert(ToBf16::kColumns == gemm::kGemvStep);

// A stage holds each strip's codes, and then their scales.
template <int kStrips>
class PackedRows {
 public:
  struct Step {
    Codes<ToBf16> codes[kStrips];

    __device__ __forceinline__ std::array<std::uint32_t, 4> operand(int strip, int slice) const {
      return codes[strip].widen(slice);
    }
  };

  PackedRows() = default;

  __device__ __forceinline__ PackedRows(const Matrices& weights, int expert, int first_pair) {
    const std::byte* const first_step = weights.packed_step<ToBf16>(expert, first_pair / kTilePairs, 0);
    const int thread = 4 * (first_pair % kTilePairs);
    codes_ = first_step + Layout::word_at(thread + gpu::lane_index(), 0);
    scales_ = first_step + Layout::scales_at(thread) + (16 * gpu::lane_index());
  }

  __device__ __forceinline__ void copy(std::uint32_t stage, int step) const {
    const int at = step * Layout::kBytes;
    const std::uint32_t target = stage + (16 * gpu::lane_index());
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip)
      gpu::copy_vector_async(target + (strip * kStripCodeBytes), codes_ + at + (strip * kStripCodeBytes));
    if (16 * gpu::lane_index() < kStrips * kStripScaleBytes)
      gpu::copy_vector_async(target + (kStrips * kStripCodeBytes), scales_ + at);
  }

  static __device__ __forceinline__ Step read(const std::byte* stage) {
    Step step;
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      const uint4 words = reinterpret_cast<const uint4*>(stage + (strip * kStripCodeBytes))[gpu::lane_index()];
      const auto* scales =
          reinterpret_cast<const std::uint32_t*>(stage + (kStrips * kStripCodeBytes) + (strip * kStripScaleBytes));
      step.codes[strip] = {{words.x, words.y, words.z, words.w}, {scales[gpu::lane_index() / 4]}};
    }
    return step;
  }

 private:
  using Layout = StepLayout<ToBf16>;

  const std::byte* codes_;
  const std::byte* scales_;
};

// One token in shared memory, which stands for all eight of a tile.
struct PlainToken {
  std::uint32_t first;

  static __device__ __forceinline__ PlainToken of(const std::byte* row, std::int64_t /*pitch*/, int /*tokens*/,
                                                  int /*columns*/) {
    return {gpu::shared_address(row) + (16 * (gpu::lane_index() / 8))};
  }

  __device__ __forceinline__ void load(std::uint32_t (&words)[8], int step) const {
#pragma unroll
    for (int i = 0; i < 2; ++i)
      gpu::load_four_matrices(reinterpret_cast<std::uint32_t (&)[4]>(words[4 * i]),
                              first + (2 * step * gemm::kGemvStep) + (64 * i));
  }
};

}  // namespace ridgeline::ops::moe::few
