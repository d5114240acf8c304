#include "runtime/cuda/clusters.h"

namespace ridgeline::gpu {
namespace {

// CUDA answers only for a given kernel.
__global__ void stand_in() {}

}  // namespace

int count_resident_clusters(int blocks, int shared_bytes, Stream stream) {
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {static_cast<unsigned>(blocks), 1, 1};
  const cudaLaunchConfig_t launch{.gridDim = cluster.val.clusterDim.x,
                                  .blockDim = 1,
                                  .dynamicSmemBytes = static_cast<std::size_t>(shared_bytes),
                                  .stream = stream,
                                  .attrs = &cluster,
                                  .numAttrs = 1};
  int count = 0;
  if (cudaFuncSetAttribute(stand_in, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes) == cudaSuccess &&
      cudaFuncSetAttribute(stand_in, cudaFuncAttributeNonPortableClusterSizeAllowed, 1) == cudaSuccess &&
      cudaOccupancyMaxActiveClusters(&count, stand_in, &launch) == cudaSuccess) {
    return count;
  }
  cudaGetLastError();
  return 0;
}

}  // namespace ridgeline::gpu
