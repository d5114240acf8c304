// One GEMM's accumulators as the next one's first operand, which is the same for mma.sync and wgmma.
#pragma once

#include <cuda_fp8.h>

#include "kernel/fragment.cuh"

namespace ridgeline::gpu {

// Word i of the operand whose elements are value(index among a thread's accumulators). They stay in their thread. In
// e4m3 that reorders k: within each 16, place 4t + j holds column 2t + j % 2 + 8 * (j / 2). The second operand must
// match.
template <DType kDType, class Value>
__device__ __forceinline__ std::uint32_t operand_word(int i, Value value) {
  if constexpr (size_of(kDType) == 2) {
    const float low = value(2 * i);
    return pack_pair<kDType>(low, value((2 * i) + 1));
  } else {
    const auto two_e4m3 = [&](int at) -> std::uint32_t {
      return __nv_cvt_float2_to_fp8x2({value(at), value(at + 1)}, __NV_SATFINITE, __NV_E4M3);
    };
    const int first = (8 * (i / 2)) + (2 * (i % 2));
    const std::uint32_t low = two_e4m3(first);
    return low | (two_e4m3(first + 4) << 16U);
  }
}

}  // namespace ridgeline::gpu
