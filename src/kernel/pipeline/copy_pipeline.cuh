// A pipeline of shared-memory stages that all threads of a block fill with asynchronous copies, and then read.
#pragma once

#include <cstdint>

#include "kernel/arch/sm80/shared_access.cuh"

namespace ridgeline::gpu {

// Fill the first kStages - 1 stages, and commit each. Then, for every step: advance, copy into free_stage(), commit.
template <int kStages, int kStageBytes>
class CopyPipeline {
 public:
  __device__ __forceinline__ explicit CopyPipeline(std::uint32_t start) : start_(start), ready_(stage(kStages - 1)) {}

  __device__ __forceinline__ std::uint32_t stage(int index) const { return start_ + (index * kStageBytes); }
  __device__ __forceinline__ std::uint32_t ready_stage() const { return ready_; }
  __device__ __forceinline__ std::uint32_t free_stage() const { return free_; }

  // Waits for the next stage. The same barrier frees the one before, so all reads of that must have been made.
  __device__ __forceinline__ void advance() {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    free_ = ready_;
    ready_ = ready_ == stage(kStages - 1) ? start_ : ready_ + kStageBytes;
  }

 private:
  std::uint32_t start_;
  std::uint32_t ready_;
  std::uint32_t free_ = 0;
};

}  // namespace ridgeline::gpu
