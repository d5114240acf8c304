// A thread's part of a step of packed weights, and its widening to the tensor cores' first operand.
#pragma once

#include <cuda_bf16.h>

#include <type_traits>

#include "ops/moe/packing.h"

namespace ridgeline::ops::moe {

__device__ __forceinline__ __nv_bfloat162 as_pair(std::uint32_t word) {
  return __builtin_bit_cast(__nv_bfloat162_raw, word);
}

template <class Format>
struct Codes {
  std::uint32_t words[Format::kWords];
  std::uint32_t scales[Format::kWords / 4];

  static __device__ __forceinline__ Codes read(const std::byte* step, int thread) {
    Codes codes{};
#pragma unroll
    for (int i = 0; i < Format::kWords / 4; ++i) {
      reinterpret_cast<uint4*>(codes.words)[i] =
          *reinterpret_cast<const uint4*>(step + StepLayout<Format>::word_at(thread, 4 * i));
    }
    using Scales = std::conditional_t<Format::kWords == 8, uint2, std::uint32_t>;
    *reinterpret_cast<Scales*>(codes.scales) =
        *reinterpret_cast<const Scales*>(step + StepLayout<Format>::scales_at(thread));
    return codes;
  }

  // For one of the step's four instructions.
  __device__ __forceinline__ std::array<std::uint32_t, 4> widen(int slice) const {
    if constexpr (std::is_same_v<Format, ToE5m2>) {
      const auto of_row = [&](unsigned half) {
        const unsigned index = (2 * slice) + half;
        return Format::widen(words[index], pick_bytes(scales[index / 4], 0, 0x4440U + (index % 4)));
      };
      const auto first = of_row(0);
      const auto second = of_row(1);
      return {first[0], second[0], first[1], second[1]};
    } else {
      std::array<std::uint32_t, 4> pairs = Format::widen(words[slice]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        // A row's two multipliers, of which the instruction itself picks one.
        const __nv_bfloat162 both = as_pair((i % 2 == 0 ? scales[0] << 7U : scales[0] >> 1U) & 0x7F807F80U);
        const __nv_bfloat162 gemm =
            __hmul2(as_pair(pairs[i]), slice < 2 ? __low2bfloat162(both) : __high2bfloat162(both));
        pairs[i] = reinterpret_cast<const std::uint32_t&>(gemm);
      }
      return pairs;
    }
  }
};

// The same for the transposed weights in bf16. A step has 32 pairs of rows, and a warp 16 columns of those.
struct TransposedCodes {
  static constexpr int kPairs = kTilePairs / 2;
  static constexpr int kCodeBytes = StepLayout<ToBf16>::kCodeBytes / 2;  // for 64 columns
  static constexpr int kScaleBytes = kPairs * ToBf16::kWords;

  std::uint32_t words[4];
  std::uint32_t scales[4];  // of each half of each of the two pairs

  // Half of the lanes read their two pairs in the other order, which halves the bank conflicts.
  static __device__ __forceinline__ TransposedCodes read(const std::byte* codes, const std::byte* scales, int warp,
                                                         int lane) {
    const int swapped = lane % 2;
    const std::uint32_t selectors = ToBf16::selectors_for(lane / 4 % 2 != 0, swapped != 0);
    TransposedCodes own;
#pragma unroll
    for (int slice = 0; slice < 4; ++slice) {
      const int pair = (8 * slice) + (2 * (lane % 4));
      const auto word_of = [&](int later) {
        return *reinterpret_cast<const std::uint32_t*>(codes + (64 * (pair + later)) + (16 * (lane / 8)) + (4 * warp));
      };
      own.words[slice] = ToBf16::across_pairs(word_of(swapped), word_of(1 - swapped), selectors);
      const uint2 both = *reinterpret_cast<const uint2*>(scales + (pair * ToBf16::kWords));
      own.scales[slice] = pick_bytes(both.x, both.y, ToBf16::selectors_for(warp >= 2, false));
    }
    return own;
  }

  __device__ __forceinline__ std::array<std::uint32_t, 4> widen(int slice) const {
    const std::array<std::uint32_t, 4> pairs = ToBf16::widen(words[slice]);
    const auto scaled = [&](int i) {
      const std::uint32_t multipliers = (i % 2 == 0 ? scales[slice] << 7U : scales[slice] >> 1U) & 0x7F807F80U;
      return __builtin_bit_cast(std::uint32_t, __nv_bfloat162_raw(__hmul2(as_pair(pairs[i]), as_pair(multipliers))));
    };
    return {scaled(0), scaled(2), scaled(1), scaled(3)};
  }
};

}  // namespace ridgeline::ops::moe
