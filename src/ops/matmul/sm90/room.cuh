// Shared memory for a consumer's patches, on their way out.
#pragma once

#include "ops/matmul/sm90/accumulators.cuh"
#include "ops/matmul/sm90/parameters.h"

namespace ridgeline::ops::matmul::sm90 {

template <Tile kTile>
struct Room {
  static constexpr int kRunBytes = kTile.panels() * kBoxBytes;  // a consumer's part of b in one stage

  std::byte* start;
  unsigned run_stride = kRunBytes;

  __device__ __forceinline__ std::byte* patch(unsigned index) const {
    constexpr unsigned kRunPatches = kRunBytes / kPatchBytes;
    return start + (index / kRunPatches * run_stride) + (index % kRunPatches * kPatchBytes);
  }
};

// For a block's last tile. No other consumer reads this, so it is free however far behind they are.
template <Tile kTile>
__device__ __forceinline__ Room<kTile> own_part_of_pipeline(const Parameters& parameters, Place<kTile> place) {
  return {
      gpu::dynamic_shared_memory() + parameters.operands[1].stage_offset + (place.consumer * Room<kTile>::kRunBytes),
      parameters.stage_bytes};
}

}  // namespace ridgeline::ops::matmul::sm90
