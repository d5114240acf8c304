// The GEMV's operands for packed MXFP4, whose values of k are in mma.sync's own order.
#pragma once

#include "kernel/gemm/gemv/operands.cuh"
#include "ops/moe/matrices.h"
#include "ops/moe/sorted/codes.cuh"

namespace ridgeline::ops::moe::few {

constexpr int kStripCodeBytes = 16 * gpu::kWarpThreads;
constexpr int kStripScaleBytes = gemm::kStripPairs * ToBf16::kWords;
static_assert(ToBf16::kColumns == gemm::kGemvStep);

// A stage holds the codes of each strip of each of its steps, and then their scales.
template <int kStrips, int kDepth>
class PackedRows {
  static constexpr int kParts = kDepth * kStrips;

 public:
  struct Step {
    Codes<ToBf16> codes[kParts];

    __device__ __forceinline__ std::array<std::uint32_t, 4> operand(int strip, int slice) const {
      return codes[(slice / 4 * kStrips) + strip].widen(slice % 4);
    }
  };

  PackedRows() = default;

  __device__ __forceinline__ PackedRows(const Matrices& weights, int expert, int first_pair)
      : steps_(ceil_div(weights.columns, ToBf16::kColumns)) {
    const std::byte* const first_step = weights.packed_step<ToBf16>(expert, first_pair / kTilePairs, 0);
    const int thread = 4 * (first_pair % kTilePairs);
    const int lane = gpu::lane_index();
    codes_ = first_step + Layout::word_at(thread + lane, 0);
    scales_ =
        first_step + (lane / kScaleLanes * Layout::kBytes) + Layout::scales_at(thread) + (16 * (lane % kScaleLanes));
  }

  __device__ __forceinline__ void copy(std::uint32_t stage, int step, std::uint64_t policy) const {
    const int lane = gpu::lane_index();
    const int at = step * kDepth * Layout::kBytes;
    const auto exists = [&](int later) { return kDepth == 1 || (step * kDepth) + later < steps_; };
#pragma unroll
    for (int i = 0; i < kParts; ++i) {
      gpu::copy_vector_async(stage + (16 * lane) + (i * kStripCodeBytes),
                             codes_ + at + (i / kStrips * Layout::kBytes) + (i % kStrips * kStripCodeBytes),
                             i < kStrips || exists(i / kStrips), policy);
    }
    if (lane < kDepth * kScaleLanes)
      gpu::copy_vector_async(stage + (16 * lane) + (kParts * kStripCodeBytes), scales_ + at,
                             exists(lane / kScaleLanes));
  }

  static __device__ __forceinline__ Step read(const std::byte* stage) {
    Step step;
#pragma unroll
    for (int i = 0; i < kParts; ++i) {
      const uint4 words = reinterpret_cast<const uint4*>(stage + (i * kStripCodeBytes))[gpu::lane_index()];
      const auto* scales =
          reinterpret_cast<const std::uint32_t*>(stage + (kParts * kStripCodeBytes) + (i * kStripScaleBytes));
      step.codes[i] = {{words.x, words.y, words.z, words.w}, {scales[gpu::lane_index() / 4]}};
    }
    return step;
  }

 private:
  using Layout = StepLayout<ToBf16>;
  static constexpr int kScaleLanes = kStrips * kStripScaleBytes / 16;  // that copy a step's

  const std::byte* codes_;
  const std::byte* scales_;
  int steps_;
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
