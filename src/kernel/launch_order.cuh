// Programmatic dependent launch: a kernel's start-up overlaps the end of the one ahead of it in the stream.
#pragma once

namespace ridgeline::gpu {

// Returns once all earlier work in the stream has ended and its writes are visible. Read what it wrote through plain
// pointers: a load through `const __restrict__` or __ldg may be moved above this.
__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start up, once every block has called this or ended. It promises that kernel nothing.
__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Reads a word of each cache line of a __grid_constant__ parameter, so that its misses come before the wait.
template <int kFrom = 0, class Parameters>
__device__ __forceinline__ void preload_parameters(const Parameters& parameters) {
  constexpr int kLineWords = 16;
  unsigned all = ~0U;
#pragma unroll
  for (unsigned word = kFrom / 4; word < sizeof(Parameters) / 4; word += kLineWords) {
    all &= reinterpret_cast<const unsigned*>(&parameters)[word];
  }
  if (all == ~0U) __nanosleep(0);  // harmless, and keeps the reads from being dropped
}

}  // namespace ridgeline::gpu
