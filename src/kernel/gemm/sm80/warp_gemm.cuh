// A warp's GEMM of matrices on mma.sync, patch by patch.
#pragma once

#include <climits>

#include "kernel/arch/sm80/mma_precisions.cuh"
#include "kernel/operand_word.cuh"

namespace ridgeline::gpu {

constexpr int kPatchRows = 16;
constexpr int kPatchBytes = 32;  // of each row

// Rows of either operand, in registers. A left patch is one instruction's `a`, and a right patch two instructions' `b`.
struct Patch {
  std::uint32_t words[4];
};

// The `index`th left patch of some accumulators, rounded.
template <DType kDType, int kWidth>
__device__ __forceinline__ Patch patch_of(const Fragment<kWidth>& acc, int index) {
  Patch patch;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    patch.words[i] = operand_word<kDType>((4 * index) + i, [&](int at) { return acc.values[at]; });
  return patch;
}

// acc += left * right', where the fragments lie one below the other and both operands are kDepth patches deep.
// left(row, depth) and right(row, depth) count in patches, and are asked for each once. Only the first kColumns
// are worked out. kFastSums leaves fp8 accumulators at the tensor cores' precision.
template <DType kDType, int kDepth, DType kRightDType = kDType, int kColumns = INT_MAX, bool kFastSums = false,
          int kStrips, int kWidth, class Left, class Right>
__device__ __forceinline__ void multiply_patches(Fragment<kWidth> (&acc)[kStrips], Left left, Right right) {
#pragma unroll
  for (int depth = 0; depth < kDepth; ++depth) {
    Patch a[kStrips];
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) a[strip] = left(strip, depth);
#pragma unroll
    for (int column = 0; column * kPatchRows < min(kColumns, kWidth); ++column) {
      const Patch b = right(column, depth);
#pragma unroll
      for (int i = 0; i < 2 * kStrips; ++i) {
        if ((column * kPatchRows) + (8 * (i % 2)) >= kColumns) continue;
        auto& four = reinterpret_cast<float (&)[4]>(acc[i / 2].values[(8 * column) + (4 * (i % 2))]);
        const std::uint32_t half[] = {b.words[2 * (i % 2)], b.words[(2 * (i % 2)) + 1]};
        if constexpr (size_of(kDType) == 1 && kNarrowFp8Sums && !kFastSums) {
          float part[4] = {};
          mma_fp8<kDType, kRightDType>(part, a[i / 2].words, half);
#pragma unroll
          for (int j = 0; j < 4; ++j) four[j] += part[j];
        } else if constexpr (size_of(kDType) == 1) {
          mma_fp8<kDType, kRightDType>(four, a[i / 2].words, half);
        } else {
          mma_16x8x16<HalfOf<kDType>>(four, a[i / 2].words, half);
        }
      }
    }
  }
}

}  // namespace ridgeline::gpu
