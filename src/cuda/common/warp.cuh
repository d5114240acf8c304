// Who a thread is, in a block of one dimension.
#pragma once

namespace ridgeline::gpu {

constexpr int kWarpThreads = 32;

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarpThreads); }

// Shows the compiler that all lanes hold the same value, so what follows from it stays in uniform registers.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(~0U, value, 0); }

__device__ __forceinline__ int warp_index() { return uniform(static_cast<int>(threadIdx.x / kWarpThreads)); }

}  // namespace ridgeline::gpu
