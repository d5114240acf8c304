// What the roles in a block of the wgmma kernel have in common: its shared memory and its tiles.
#pragma once

#include <cstddef>

#include "kernel/arch/sm90/cluster.cuh"
#include "kernel/arch/sm90/tma.cuh"
#include "kernel/launch_order.cuh"
#include "kernel/pipeline/pipeline.cuh"
#include "ops/matmul/sm90/parameters.h"

namespace ridgeline::ops::matmul::sm90 {

// Ids for gpu::sync_threads.
constexpr int kStartBarrier = 0;
constexpr int kLeadBarrier = 1;
constexpr int kFirstConsumerBarrier = 2;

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

// A bit for each block that loads into this one's pipeline.
__device__ __forceinline__ unsigned neighbours_of_block(const Parameters& parameters) {
  const int rank = gpu::rank_in_cluster();
  return parameters.operands[0].sharers.of(rank) | parameters.operands[1].sharers.of(rank);
}

__device__ __forceinline__ Task first_tile_of_block(const Parameters& parameters) {
  return parameters.schedule.task(gpu::cluster_index(), gpu::rank_in_cluster());
}

// Calls visit(tile, is_last) for each of this block's tiles, starting with `tile`, once the previous kernel has ended.
template <class Visit>
__device__ __forceinline__ void for_each_tile(const Parameters& parameters, Task tile, Visit visit) {
  int index = gpu::cluster_index();
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  while (true) {
    index += parameters.clusters;
    const bool is_last = index >= parameters.schedule.size();
    visit(tile, is_last);
    if (is_last) return;
    tile = parameters.schedule.task(index, gpu::rank_in_cluster());
  }
}

}  // namespace ridgeline::ops::matmul::sm90
