// Who a thread is, in a block of one dimension.
#pragma once

namespace ridgeline::gpu {

constexpr int kWarpThreads = 32;

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarpThreads); }

// What follows from this is worked out again each time, rather than held in registers throughout a loop.
__device__ __forceinline__ unsigned fresh_thread_index() {
  unsigned index = 0;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

__device__ __forceinline__ int fresh_block_index() {
  int index = 0;
  asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(index));
  return index;
}

__device__ __forceinline__ int fresh_warp_index() { return static_cast<int>(fresh_thread_index() / kWarpThreads); }

// Shows the compiler that all lanes hold the same value, so what follows from it stays in uniform registers.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(~0U, value, 0); }

__device__ __forceinline__ int warp_index() { return uniform(static_cast<int>(threadIdx.x / kWarpThreads)); }

}  // namespace ridgeline::gpu
