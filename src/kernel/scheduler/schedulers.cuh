// The tile schedulers of the persistent GEMM. Each warp has its own copy, calls start(), and then for_each(), which
// calls visit(work_tile, is_last) once the previous kernel has ended. A warp with a part in the mainloop passes its
// pipeline.
#pragma once

#include "kernel/launch_order.cuh"
#include "kernel/pipeline/pipeline.cuh"
#include "kernel/scheduler/grouped_schedule.h"
#include "kernel/scheduler/static_schedule.h"

namespace ridgeline::gemm {

// For groups of one size, such as a batch, and for splits of k. Clusters take work tiles in turn.
class StaticScheduler {
 public:
  static constexpr bool kStartsAtAnyK = false;  // or else a work tile's first_step counts elements

  __device__ __forceinline__ StaticScheduler(const Schedule& schedule, const int& clusters)
      : schedule_(schedule), clusters_(clusters) {}

  __device__ __forceinline__ void start(bool at_once) {
    tile_ = schedule_.work_tile(gpu::cluster_index(), gpu::rank_in_cluster());
    if (at_once) asm volatile("" : "+r"(tile_.row), "+r"(tile_.column));  // or the compiler would put it off
  }

  template <class Visit, class... Pipeline>
  __device__ __forceinline__ void for_each(Visit visit, Pipeline&... /*pipeline*/) {
    int index = gpu::cluster_index();
    while (true) {
      if (index < clusters_) {  // within the loop, or ptxas would put its set-up after the wait
        gpu::wait_for_previous_kernel();
        gpu::let_next_kernel_start();
      }
      index += clusters_;
      const bool is_last = index >= schedule_.size();
      visit(tile_, is_last);
      if (is_last) return;
      tile_ = schedule_.work_tile(index, gpu::rank_in_cluster());
    }
  }

 private:
  const Schedule& schedule_;
  const int& clusters_;
  WorkTile tile_;
};

// For uneven groups. A pair of blocks takes each work tile just before it needs it. Those that share an operand then
// run at the same time, so all but one find it in L2. No tile is known to be the last.
class GroupedScheduler {
 public:
  static constexpr unsigned kBothBlocks = 0b11;

  struct Shared {
    gpu::SlotBarriers mailbox;  // only the first block's `empty` is used
    GroupedTile next;
    GroupedTile headers[kMaxStages];  // the consumers find a work tile with its first stage

    // That many warps of each block call for_each(), apart from the consumers.
    __device__ __forceinline__ void init(int warps) { mailbox.init(1, kPairBlocks * warps); }
  };

  __device__ __forceinline__ explicit GroupedScheduler(Shared& shared) : shared_(shared) {}

  __device__ __forceinline__ static void start(bool /*at_once*/) {
    gpu::wait_for_previous_kernel();
    gpu::let_next_kernel_start();
  }

  // A spare warp calls this. `taken` starts at zero.
  __device__ __forceinline__ void hand_out(const Band* bands, const int& row_tiles, int column_tiles,
                                           int* taken) const {
    const int block = gpu::lane_index();
    if (gpu::rank_in_cluster() != 0 || block >= kPairBlocks) return;
    const int count = row_tiles * pair_tiles_of(column_tiles);
    int index = gpu::cluster_index();
    for (std::uint32_t phase = 0; index < count; phase ^= 1U) {
      const Band band = bands[index / pair_tiles_of(column_tiles)];
      shared_.mailbox.full.send_to_block(block, &shared_.next, band.work_tile_in_pair(index, block, column_tiles));
      shared_.mailbox.empty.wait(phase);
      if (block == 0) index = static_cast<int>(gridDim.x / kPairBlocks) + atomicAdd(taken, 1);
      index = __shfl_sync(kBothBlocks, index, 0);
    }
    shared_.mailbox.full.send_to_block(block, &shared_.next, GroupedTile::none());
  }

  // One lane calls this for each work tile of the producer's, early enough to hide the way to the next.
  __device__ __forceinline__ void ask_for_next() const { shared_.mailbox.empty.arrive_in_block(0); }

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
    for (std::uint32_t phase = 0;; phase ^= 1U) {
      const GroupedTile tile = receive(phase);
      if (tile.group < 0) return;
      __syncwarp();
      if (gpu::elect_one()) ask_for_next();
      visit(tile, false);
    }
  }

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit, gpu::PipelineWriter& pipeline) const {
    for (std::uint32_t phase = 0;; phase ^= 1U) {
      if (gpu::elect_one()) shared_.mailbox.full.arrive_expecting(sizeof(GroupedTile));
      const GroupedTile tile = receive(phase);
      gpu::Barrier& full = pipeline.wait_empty();
      if (gpu::elect_one()) {
        shared_.headers[pipeline.slot()] = tile;
        if (tile.group < 0) full.arrive();
      }
      __syncwarp();
      if (tile.group < 0) return pipeline.advance();
      visit(tile, false);
    }
  }

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit, gpu::PipelineReader& pipeline) const {
    const auto next = [&] {
      pipeline.wait_full();
      return shared_.headers[pipeline.slot()];
    };
    for (GroupedTile tile = next(); tile.group >= 0; tile = next()) visit(tile, false);
    pipeline.release(pipeline.slot());
  }

 private:
  __device__ __forceinline__ GroupedTile receive(std::uint32_t phase) const {
    shared_.mailbox.full.wait(phase);
    return shared_.next;
  }

  Shared& shared_;
};

}  // namespace ridgeline::gemm
