// A warp's 16 rows of accumulators, as lines of 16-bit values in shared memory. They are swizzled as TMA expects.
#pragma once

#include "kernel/arch/sm90/tma.cuh"
#include "kernel/arch/sm90/wgmma.cuh"
#include "kernel/warp.cuh"

namespace ridgeline::gpu {

template <int kLineBytes>
__device__ __forceinline__ unsigned offset_in_lines(unsigned line, unsigned vector) {
  return (line * kLineBytes) + (16 * (vector ^ (line % 8 * kLineBytes / 128)));
}

// `lines` starts on a multiple of eight lines.
template <DType kDType, int kLineBytes>
__device__ __forceinline__ void store_lines(std::byte* lines, const float* values) {
  const auto lane = static_cast<unsigned>(lane_index());
  const std::uint32_t first = shared_address(lines) + offset_in_lines<kLineBytes>(lane % 16, lane / 16);
#pragma unroll
  for (unsigned patch = 0; patch < kLineBytes / 32; ++patch) {
    std::uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      pairs[i] = pack_pair<kDType>(values[(8 * patch) + (2 * i)], values[(8 * patch) + (2 * i) + 1]);
    store_patch(first ^ (32 * patch), pairs);
  }
}

}  // namespace ridgeline::gpu
