#include "ops/attention/scalar_backward.h"
#include "ops/attention/tiled/backward.h"
#include "ops/steps.cuh"

namespace ridgeline::ops::attention {
namespace {

// A whole block.
struct BlockLanes {
  static constexpr int kCount = gpu::kWarpThreads * gpu::kWarpThreads;
  int index;

  __device__ __forceinline__ float sum(float x) const {
    __shared__ float of_warps[gpu::kWarpThreads];
    x = WarpLanes::sum(x);
    if (index % gpu::kWarpThreads == 0) of_warps[index / gpu::kWarpThreads] = x;
    __syncthreads();
    return WarpLanes::sum(of_warps[index % gpu::kWarpThreads]);
  }
};

__global__ void __launch_bounds__(BlockLanes::kCount)
    attention_sink_gradients(const __grid_constant__ SinkGradients step) {
  gpu::wait_for_previous_kernel();
  step(blockIdx.x, BlockLanes{static_cast<int>(threadIdx.x)});
}

}  // namespace

void write_sink_gradients(const BackwardProblem& problem, const RowTerms& terms, const Context& context) {
  const SinkGradients step{problem, terms};
  if (step.items() > 0)
    gpu::launch(attention_sink_gradients, {static_cast<unsigned>(step.items()), BlockLanes::kCount}, context, step);
}

}  // namespace ridgeline::ops::attention
