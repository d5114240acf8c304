// How both backward kernels start, and divide their warps.
#pragma once

#include "kernel/launch_order.cuh"
#include "ops/attention/sm90/pipelines.cuh"

namespace ridgeline::ops::attention::sm90::backward {

// One thread calls set_up(). produce(warp) and consume(warp) each count their own warps from zero.
template <class SetUp, class Produce, class Consume>
__device__ __forceinline__ void run_roles(SetUp set_up, Produce produce, Consume consume) {
  const int warp = gpu::warp_index();
  if (warp == 0 && gpu::elect_one()) set_up();
  __syncthreads();
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  if (warp < gpu::kWarpgroupWarps) {
    gpu::shrink_registers<24>();
    produce(warp);
  } else {
    gpu::grow_registers<240>();
    consume(warp - gpu::kWarpgroupWarps);
  }
}

}  // namespace ridgeline::ops::attention::sm90::backward
