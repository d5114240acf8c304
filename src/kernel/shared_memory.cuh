#pragma once

#include <cstddef>
#include <cstdint>

namespace ridgeline::gpu {

// Aligned for swizzled tiles.
__device__ __forceinline__ std::byte* dynamic_shared_memory() {
  extern __shared__ __align__(1024) std::byte memory[];
  return memory;
}

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

}  // namespace ridgeline::gpu
