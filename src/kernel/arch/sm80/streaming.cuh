// Reading what is far larger than L2, and is used once.
#pragma once

#include <cstdint>

namespace ridgeline::gpu {

// As copy_vector_async(), but a miss fetches 256 bytes, so that DRAM is asked for longer runs.
__device__ __forceinline__ void stream_vector_async(std::uint32_t target, const void* source, bool wanted,
                                                    std::uint64_t policy) {
  asm volatile(
      "{.reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, p, "
      "%3;}" ::"r"(target),
      "l"(source), "r"(unsigned{wanted}), "l"(policy)
      : "memory");
}

// Both are multiples of 16. Cards before Hopper ignore it.
__device__ __forceinline__ void prefetch_bytes_to_l2([[maybe_unused]] const void* address, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

}  // namespace ridgeline::gpu
