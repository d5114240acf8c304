#pragma once

#include "kernel/reduce.cuh"

namespace ridgeline::gpu {

// Every thread of a block of whole warps calls this, once.
__device__ __forceinline__ float sum_over_block(float value) {
  __shared__ Sums<1> of_warps[kWarpThreads];
  const Sums<1> of_warp = Sums<1>{value}.over_lanes(kWarpThreads);
  if (lane_index() == 0) of_warps[threadIdx.x / kWarpThreads] = of_warp;
  __syncthreads();
  return merge_all(of_warps, static_cast<int>(blockDim.x / kWarpThreads)).values[0];
}

}  // namespace ridgeline::gpu
