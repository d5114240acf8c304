// The shared memory of a block of the wgmma kernel.
#pragma once

#include "kernel/gemm/sm90/kernel.cuh"
#include "ops/matmul/sm90/parameters.h"

namespace ridgeline::ops::matmul::sm90 {

template <Tile kTile>
struct Bookkeeping {
  gpu::SlotBarriers stages[kMaxStages];
  gpu::SlotBarriers vectors;  // guards the three below
  float row_scale[kTile.rows];
  float column_scale[kTile.columns];  // times the row scale, where all rows have the same
  float bias[kTile.rows > kTile.columns ? kTile.rows : kTile.columns];
};

// The pipeline of stages comes first in shared memory; the parameters place the staging buffer and the bookkeeping.
template <Tile kTile>
__device__ __forceinline__ Bookkeeping<kTile>& bookkeeping(const Parameters& parameters) {
  static_assert(sizeof(Bookkeeping<kTile>) == kTile.bookkeeping_bytes());
  return *reinterpret_cast<Bookkeeping<kTile>*>(gpu::dynamic_shared_memory() + parameters.bookkeeping_offset);
}

template <Tile kTile>
__device__ __forceinline__ Stages stages_of(const Parameters& parameters) {
  return {bookkeeping<kTile>(parameters).stages, parameters.stages, parameters.stage_bytes};
}

}  // namespace ridgeline::ops::matmul::sm90
