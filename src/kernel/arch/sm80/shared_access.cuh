// Copies into shared memory that need no registers, and loads of mma.sync's operands from there.
#pragma once

#include <cstdint>

namespace ridgeline::gpu {

// For data that is read once, so that it does not push the rest out of L2.
__device__ __forceinline__ std::uint64_t evict_first_policy() {
  std::uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

// 16 bytes to an address in shared memory. If they are not wanted, zeros are written and nothing is read.
__device__ __forceinline__ void copy_vector_async(std::uint32_t target, const void* source, bool wanted,
                                                  std::uint64_t policy) {
  asm volatile(
      "{.reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, p, %3;}" ::"r"(
          target),
      "l"(source), "r"(unsigned{wanted}), "l"(policy)
      : "memory");
}

// The same, for data that others read too.
__device__ __forceinline__ void copy_vector_async(std::uint32_t target, const void* source, bool wanted = true) {
  asm volatile(
      "{.reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p;}" ::"r"(target),
      "l"(source), "r"(unsigned{wanted})
      : "memory");
}

// Only the first `bytes` of the 16 are read, and zeros follow them.
__device__ __forceinline__ void copy_part_async(std::uint32_t target, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(bytes)
               : "memory");
}

__device__ __forceinline__ void copy_word_async(std::uint32_t target, const void* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(target), "l"(source) : "memory");
}

// Closes a group of this thread's copies, which may be empty.
__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but this thread's newest kGroups groups. Other threads see them only after a barrier.
template <int kGroups>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kGroups) : "memory");
}

// Four 8x8 matrices of 16-bit values; lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
__device__ __forceinline__ void load_four_matrices(std::uint32_t (&words)[4], std::uint32_t row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row_address)
               : "memory");
}

__device__ __forceinline__ void load_four_matrices_transposed(std::uint32_t (&words)[4], std::uint32_t row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row_address)
               : "memory");
}

}  // namespace ridgeline::gpu
