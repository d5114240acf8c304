// The loop over k of the GEMMs on mma.sync and FFMA, whose threads all copy and all multiply.
#pragma once

#include "kernel/pipeline/copy_pipeline.cuh"
#include "kernel/shared_memory.cuh"

namespace ridgeline::gemm {

// An engine that reads nothing ahead, for which widening leaves no registers. Its slice is the stage's address.
struct WholeStage {
  static constexpr int kSlices = 1;
  using Slice = std::uint32_t;
  static __device__ __forceinline__ void read(Slice& slice, std::uint32_t stage, int /*index*/) { slice = stage; }
};

// The producer copies each step in Producer::kParts parts, and has already filled kFilledStages. The engine reads a
// step in Engine::kSlices slices, for multiply(slice, ends_step).
//
// With several slices, each is read into registers while the one before is multiplied, across the barrier too. So a
// stage is free one slice early, and two stages suffice to keep the tensor cores busy.
template <int kStages, int kStageBytes, class Producer, class Engine, class Multiply>
__device__ __forceinline__ void run_mainloop(Producer& producer, const Engine& engine, int steps, Multiply multiply) {
  constexpr bool kReadsAhead = Engine::kSlices > 1;
  static_assert((!kReadsAhead || Engine::kSlices % 2 == 0) && Producer::kParts <= Engine::kSlices);
  gpu::CopyPipeline<kStages, kStageBytes> pipeline(gpu::shared_address(gpu::dynamic_shared_memory()));
#pragma unroll 1
  for (int stage = Producer::kFilledStages; stage < kStages - 1; ++stage) {
#pragma unroll
    for (int part = 0; part < Producer::kParts; ++part) producer.copy(pipeline.stage(stage), part);
  }

  typename Engine::Slice slices[2] = {};
#pragma unroll 1
  for (; steps > 0; --steps) {
    pipeline.advance();
#pragma unroll
    for (int i = 0; i < Engine::kSlices; ++i) {
      engine.read(slices[i % 2], pipeline.ready_stage(), i);
      if (i < Producer::kParts) producer.copy(pipeline.free_stage(), i);
      multiply(slices[kReadsAhead ? 1 - (i % 2) : 0], /*ends_step=*/i == 0);
    }
  }
  if constexpr (kReadsAhead) multiply(slices[1], /*ends_step=*/true);
}

}  // namespace ridgeline::gemm
