// Runs a step of steps.h on a card, a warp to an item.
#pragma once

#include <algorithm>

#include "kernel/launch_order.cuh"
#include "kernel/reduce.cuh"
#include "ops/steps.h"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops {

constexpr int kStepWarps = 4;

struct WarpLanes {
  static constexpr int kCount = gpu::kWarpThreads;
  int index;

  static __device__ __forceinline__ void sync() { __syncwarp(); }
  static __device__ __forceinline__ float sum(float x) { return sum_in_team(x, kCount); }
  static __device__ __forceinline__ int sum(int x) { return __reduce_add_sync(gpu::kWholeWarp, x); }
  static __device__ __forceinline__ int count(bool x) { return __popc(__ballot_sync(gpu::kWholeWarp, x)); }
  __device__ __forceinline__ int count_before(bool x) const {
    return __popc(__ballot_sync(gpu::kWholeWarp, x) & ((1U << index) - 1));
  }
  static __device__ __forceinline__ int max(int x) { return __reduce_max_sync(gpu::kWholeWarp, x); }
  static __device__ __forceinline__ float sum_in_team(float x, int team) {
    return gpu::Sums<1>{x}.over_lanes(team).values[0];
  }
  static __device__ __forceinline__ float sum_over_teams(float x, int team) {
#pragma unroll
    for (int offset = team; offset < kCount; offset *= 2) x += __shfl_xor_sync(gpu::kWholeWarp, x, offset);
    return x;
  }
};

// Without a minimum of blocks, ptxas aims for more of them on some cards, and spills. A step may name its own for
// Hopper; other cards' code needs a few more registers.
template <class Step>
constexpr int kStepBlocksPerSm = 1;
template <class Step>
  requires(Step::kBlocksPerSm > 0)
#if __CUDA_ARCH__ == 900
constexpr int kStepBlocksPerSm<Step> = Step::kBlocksPerSm;
#else
constexpr int kStepBlocksPerSm<Step> = std::min(Step::kBlocksPerSm, 1);  // nvcc refuses a member that nothing reads
#endif

template <class Step>
__global__ void __launch_bounds__(gpu::kWarpThreads* kStepWarps, kStepBlocksPerSm<Step>)
    step_kernel(const __grid_constant__ Step step) {
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  const std::int64_t warps = std::int64_t{gridDim.x} * kStepWarps;
  for (std::int64_t item = (blockIdx.x * kStepWarps) + threadIdx.y; item < step.items(); item += warps) {
    step(item, WarpLanes{static_cast<int>(threadIdx.x)});
  }
}

template <class Step>
void launch_step(const Step& step, const Context& context) {
  const auto blocks = static_cast<unsigned>(std::min<std::int64_t>(ceil_div(step.items(), kStepWarps), 1 << 24));
  if (blocks > 0) gpu::launch(step_kernel<Step>, {blocks, {gpu::kWarpThreads, kStepWarps}}, context, step);
}

// On the context's device, whichever kind that is.
template <class Step>
void run_or_launch(const Step& step, int rows, const Context& context) {
  if (context.device.kind == Device::Kind::cpu) return run_step(step, rows);
  launch_step(step, context);
}

}  // namespace ridgeline::ops
