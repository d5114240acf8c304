// TMA's loads with a say in what L2 holds.
#pragma once

#include "kernel/arch/sm80/shared_access.cuh"
#include "kernel/arch/sm90/tma.cuh"

namespace ridgeline::gpu {

__device__ __forceinline__ std::uint64_t eviction_policy(bool is_streamed) {
  // The encoding that changes nothing. Under createpolicy's evict_normal, a small GEMM takes half as long again.
  constexpr std::uint64_t kUsual = std::uint64_t{1} << 60U;
  return is_streamed ? evict_first_policy() : kUsual;
}

__device__ __forceinline__ void load_box(void* shared, const CUtensorMap& map, const int (&at)[4], Barrier& full,
                                         std::uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, {%2, %3, "
      "%4, %5}], [%6], %7;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(shared_address(full.word())), "l"(policy)
      : "memory");
}

__device__ __forceinline__ void multicast_box(void* shared, const CUtensorMap& map, const int (&at)[4], Barrier& full,
                                              std::uint16_t blocks, std::uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint "
      "[%0], [%1, {%2, %3, %4, %5}], [%6], %7, %8;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(shared_address(full.word())), "h"(blocks),
      "l"(policy)
      : "memory");
}

__device__ __forceinline__ void prefetch_box(const CUtensorMap& map, const int (&at)[4]) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map), "r"(at[0]), "r"(at[1]),
               "r"(at[2]), "r"(at[3]));
}

}  // namespace ridgeline::gpu
