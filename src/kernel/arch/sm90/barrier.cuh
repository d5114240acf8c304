#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "kernel/arch/sm90/cluster.cuh"

namespace ridgeline::gpu {

// An mbarrier in shared memory. A phase ends once its arrivals and its expected bytes are all in.
class Barrier {
 public:
  // Follow with publish_barriers(), then a block or cluster barrier.
  __device__ __forceinline__ void init(int arrivals) {
    cuda::ptx::mbarrier_init(&word_, static_cast<std::uint32_t>(arrivals));
  }

  __device__ __forceinline__ void arrive() { cuda::ptx::mbarrier_arrive(&word_); }

  __device__ __forceinline__ void arrive_expecting(int bytes) {
    cuda::ptx::mbarrier_arrive_expect_tx(cuda::ptx::sem_release, cuda::ptx::scope_cta, cuda::ptx::space_shared, &word_,
                                         static_cast<std::uint32_t>(bytes));
  }

  // Arrives once this thread's cp.async copies so far have landed.
  __device__ __forceinline__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(&word_)) : "memory");
  }

  // Arrives at block `rank`'s copy, without publishing this thread's writes to it. CCCL offers only the cluster-scoped
  // release, which is a full memory barrier.
  __device__ __forceinline__ void arrive_in_block(int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(&word_, rank)) : "memory");
  }

  // Stores to block `rank`'s copy of `target`, and counts the bytes at its copy of this barrier.
  template <class Value>
  __device__ __forceinline__ void send_to_block(int rank, Value* target, const Value& value) {
    const std::uint32_t there = address_in_block(target, rank);
    const std::uint32_t counter = address_in_block(&word_, rank);
    if constexpr (sizeof(Value) == 4) {
      asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(there),
                   "r"(__builtin_bit_cast(std::uint32_t, value)), "r"(counter)
                   : "memory");
    } else if constexpr (sizeof(Value) == 8) {
      asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];" ::"r"(there),
                   "l"(__builtin_bit_cast(std::uint64_t, value)), "r"(counter)
                   : "memory");
    } else {
      const auto words = __builtin_bit_cast(uint4, value);
      asm volatile(
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(there),
          "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(counter)
          : "memory");
    }
  }

  // Waits for the end of the phase with this parity; on a new barrier parity 1 has ended. Traps after seconds rather
  // than hang the card, so wait for the previous kernel first.
  __device__ __forceinline__ void wait(std::uint32_t parity) {
    for (int tries = 1 << 26; !cuda::ptx::mbarrier_try_wait_parity(&word_, parity);) {
      if (--tries == 0) __trap();
    }
  }

  // For warps that grew their registers: a trap makes ptxas hold them to the launch's count.
  __device__ __forceinline__ void wait_unbounded(std::uint32_t parity) {
    while (!cuda::ptx::mbarrier_try_wait_parity(&word_, parity)) {
    }
  }

  __device__ __forceinline__ std::uint64_t* word() { return &word_; }

 private:
  std::uint64_t word_;
};

// Makes this thread's Barrier::init calls visible to the cluster and its copy engines.
__device__ __forceinline__ void publish_barriers() {
  cuda::ptx::fence_mbarrier_init(cuda::ptx::sem_release, cuda::ptx::scope_cluster);
}

// A barrier among some of the block's warps. `id` is 0 to 15, and __syncthreads uses 0.
__device__ __forceinline__ void sync_threads(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Counts towards such a barrier without waiting for it.
__device__ __forceinline__ void signal_threads(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

}  // namespace ridgeline::gpu
