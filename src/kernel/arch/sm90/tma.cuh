// Box copies by the tensor memory accelerator. One thread issues each.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <cuda/ptx>

#include "kernel/arch/sm90/barrier.cuh"

namespace ridgeline::gpu {

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Coordinates are innermost first. What lies outside the tensor arrives as zeros, and counts towards the barrier's
// bytes.
template <int kRank>
__device__ __forceinline__ void load_box(void* shared, const CUtensorMap& map, const int (&at)[kRank], Barrier& full) {
  cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global, shared, &map, at, full.word());
}

// The box lands at the same place, and signals the same barrier, in each block of the cluster whose bit is set.
template <int kRank>
__device__ __forceinline__ void multicast_box(void* shared, const CUtensorMap& map, const int (&at)[kRank],
                                              Barrier& full, std::uint16_t blocks) {
  cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global, shared, &map, at, full.word(),
                                  blocks);
}

// What lies outside the tensor is dropped.
template <int kRank>
__device__ __forceinline__ void store_box(const CUtensorMap& map, const int (&at)[kRank], const void* shared) {
  cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_global, cuda::ptx::space_shared, &map, at, shared);
}

// The same, but it adds to what is there, in the map's dtype.
template <int kRank>
__device__ __forceinline__ void add_box(const CUtensorMap& map, const int (&at)[kRank], const void* shared) {
  cuda::ptx::cp_reduce_async_bulk_tensor(cuda::ptx::space_global, cuda::ptx::space_shared, cuda::ptx::op_add, &map, at,
                                         shared);
}

// These five move contiguous bytes, in multiples of 16 and so aligned.
__device__ __forceinline__ void load_bytes(void* shared, const void* global, int bytes, Barrier& full) {
  cuda::ptx::cp_async_bulk(cuda::ptx::space_cluster, cuda::ptx::space_global, shared, global,
                           static_cast<std::uint32_t>(bytes), full.word());
}

__device__ __forceinline__ void prefetch_bytes(const void* global, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(global)), "r"(bytes));
}

__device__ __forceinline__ void multicast_bytes(void* shared, const void* global, int bytes, Barrier& full,
                                                std::uint16_t blocks) {
  cuda::ptx::cp_async_bulk(cuda::ptx::space_cluster, cuda::ptx::space_global, shared, global,
                           static_cast<std::uint32_t>(bytes), full.word(), blocks);
}

// Adds atomically, and counts as a store.
__device__ __forceinline__ void add_floats(float* global, const float* shared, int bytes) {
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(
                   __cvta_generic_to_global(global)),
               "r"(shared_address(shared)), "r"(bytes)
               : "memory");
}

__device__ __forceinline__ void store_bytes(void* global, const void* shared, int bytes) {
  cuda::ptx::cp_async_bulk(cuda::ptx::space_global, cuda::ptx::space_shared, global, shared, bytes);
}

__device__ __forceinline__ void commit_stores() { cuda::ptx::cp_async_bulk_commit_group(); }

// Returns once this thread's committed stores have read their shared memory.
__device__ __forceinline__ void wait_until_stores_read() {
  cuda::ptx::cp_async_bulk_wait_group_read(cuda::ptx::n32_t<0>{});
}

__device__ __forceinline__ void wait_until_stores_end() { cuda::ptx::cp_async_bulk_wait_group(cuda::ptx::n32_t<0>{}); }

// Each thread that wrote shared memory calls this before the barrier that lets TMA or wgmma read it.
__device__ __forceinline__ void publish_shared_writes() { cuda::ptx::fence_proxy_async(cuda::ptx::space_shared); }

}  // namespace ridgeline::gpu
