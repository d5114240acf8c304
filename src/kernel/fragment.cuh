// Accumulators as tensor cores leave them, which within a warp is the same for mma.sync and wgmma.
#pragma once

#include "kernel/vector_access.cuh"
#include "ridgeline/dtype.h"

namespace ridgeline::gpu {

// A warp's [16, kWidth] accumulators. Value i of a thread is in row lane / 4 + 8 * (i / 2 % 2) and column
// 8 * (i / 4) + 2 * (lane % 4) + i % 2.
template <int kWidth>
struct Fragment {
  static constexpr int kValues = kWidth / 2;
  float values[kValues];
};

template <DType kDType>
using HalfOf = std::conditional_t<kDType == DType::fp16, __half, __nv_bfloat16>;

template <DType kDType>
__device__ __forceinline__ std::uint32_t pack_pair(float low, float high) {
  return pack_word<HalfOf<kDType>>(low, high);
}

}  // namespace ridgeline::gpu
