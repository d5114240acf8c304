// A pipeline of shared-memory slots that producers fill and consumer warps drain. It holds the barriers, not the data.
#pragma once

#include <cstdint>

#include "kernel/arch/sm90/barrier.cuh"
#include "kernel/arch/sm90/warpgroup.cuh"

namespace ridgeline::gpu {

struct SlotBarriers {
  Barrier full;
  Barrier empty;

  // Each consumer warp of each block that shares the slot's loads counts as one consumer.
  __device__ __forceinline__ void init(int producers, int consumers) {
    full.init(producers);
    empty.init(consumers);
  }
};

// One party's place in the pipeline. It carries on from one tile to the next.
class PipelineCursor {
 public:
  __device__ __forceinline__ PipelineCursor(SlotBarriers* barriers, int slots) : barriers_(barriers), slots_(slots) {}

  __device__ __forceinline__ int slot() const { return slot_; }
  __device__ __forceinline__ int slots() const { return slots_; }

  __device__ __forceinline__ void advance() {
    if (++slot_ == slots_) {
      slot_ = 0;
      phase_ ^= 1U;
    }
  }

 protected:
  SlotBarriers* barriers_;
  int slots_;
  int slot_ = 0;
  std::uint32_t phase_ = 0;
};

class PipelineWriter : public PipelineCursor {
 public:
  using PipelineCursor::PipelineCursor;

  // Returns the barrier to signal once the slot is filled.
  __device__ __forceinline__ Barrier& wait_empty() {
    barriers_[slot_].empty.wait(phase_ ^ 1U);
    return barriers_[slot_].full;
  }

  // For warps that grew their registers, and for waits that may rightly be long.
  __device__ __forceinline__ Barrier& wait_empty_unbounded() {
    barriers_[slot_].empty.wait_unbounded(phase_ ^ 1U);
    return barriers_[slot_].full;
  }

  // A block must outlive its peers' last signals to it. This also bounds the readers' waits, since it traps if they
  // hang.
  __device__ __forceinline__ void wait_until_drained() {
#pragma unroll 1
    for (int i = 0; i < slots_; ++i, advance()) wait_empty();
  }
};

// Every lane of a consumer warp makes each call.
class PipelineReader : public PipelineCursor {
 public:
  // `writers` has a bit for each block of the cluster that fills this one's slots.
  __device__ __forceinline__ PipelineReader(SlotBarriers* barriers, int slots, unsigned writers = 1)
      : PipelineCursor(barriers, slots), signals_((writers >> lane_index() & 1U) != 0) {}

  __device__ __forceinline__ void wait_full() { barriers_[slot_].full.wait_unbounded(phase_); }

  // Lane i tells block i of the cluster.
  __device__ __forceinline__ void release(int slot) {
    if (signals_) barriers_[slot].empty.arrive_in_block(lane_index());
  }

  // For a pipeline that this block has to itself.
  __device__ __forceinline__ void release_and_advance() {
    if (signals_) barriers_[slot_].empty.arrive();
    advance();
  }

 private:
  bool signals_;
};

}  // namespace ridgeline::gpu
