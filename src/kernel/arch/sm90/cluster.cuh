// Thread-block clusters. A launch without them has clusters of one.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "kernel/shared_memory.cuh"

namespace ridgeline::gpu {

__device__ __forceinline__ int rank_in_cluster() { return static_cast<int>(cuda::ptx::get_sreg_cluster_ctarank()); }
__device__ __forceinline__ int cluster_index() { return static_cast<int>(cuda::ptx::get_sreg_clusterid_x()); }

// Where block `rank` of this cluster keeps what this block keeps at `pointer`.
__device__ __forceinline__ std::uint32_t address_in_block(const void* pointer, int rank) {
  std::uint32_t address = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

// The two halves of a barrier over every thread of the cluster. Arriving publishes no memory, which keeps it cheap.
__device__ __forceinline__ void arrive_in_cluster() { cuda::ptx::barrier_cluster_arrive(cuda::ptx::sem_relaxed); }
__device__ __forceinline__ void wait_for_cluster() { cuda::ptx::barrier_cluster_wait(); }

}  // namespace ridgeline::gpu
