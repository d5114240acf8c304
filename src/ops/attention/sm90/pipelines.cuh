// The pipelines of a persistent kernel: those of its tiles, and the one through which every warp learns its next work
// tile.
#pragma once

#include "kernel/arch/sm90/tma.cuh"
#include "kernel/arch/sm90/warpgroup.cuh"
#include "kernel/arch/sm90/wgmma_registers.cuh"
#include "kernel/pipeline/pipeline.cuh"
#include "ops/attention/sm90/maps.h"
#include "ops/attention/tiled/fragments.cuh"
#include "ops/attention/tiled/work_tile_list.h"

namespace ridgeline::ops::attention::sm90 {

template <int kWidth>
__device__ __forceinline__ void clear(gpu::Accumulator<kWidth>& tile) {
  for_each_value(tile, [](float& value, int, int) { value = 0; });
  tile.pin();
}

// A warpgroup's accumulators in shared memory, laid out as its registers.
template <int kWidth>
__device__ __forceinline__ void store_as_held(const gpu::Accumulator<kWidth>& tile, std::byte* shared) {
  auto* vectors = reinterpret_cast<float4*>(shared) + (threadIdx.x % gpu::kWarpgroupThreads);
#pragma unroll
  for (int i = 0; i < tile.kValues; i += 4)
    vectors[i / 4 * gpu::kWarpgroupThreads] = {tile.values[i], tile.values[i + 1], tile.values[i + 2],
                                               tile.values[i + 3]};
}

template <int kWidth>
__device__ __forceinline__ void load_as_held(gpu::Accumulator<kWidth>& tile, const std::byte* shared) {
  const auto* vectors = reinterpret_cast<const float4*>(shared) + (threadIdx.x % gpu::kWarpgroupThreads);
#pragma unroll
  for (int i = 0; i < tile.kValues; i += 4) {
    const float4 vector = vectors[i / 4 * gpu::kWarpgroupThreads];
    memcpy(&tile.values[i], &vector, sizeof(vector));
  }
}

__device__ __forceinline__ gpu::SlotBarriers* barriers_of(int pipeline) {
  __shared__ gpu::SlotBarriers barriers[kMaxPipelines][kMaxStages];
  return barriers[pipeline];
}

template <PipelineLayout kPipeline>
struct Stages {
  static constexpr int kBytes = kPipeline.stage_bytes();
  static_assert(kPipeline.index < kMaxPipelines - 1 && kPipeline.stages <= kMaxStages);

  static __device__ __forceinline__ std::byte* box(int slot, int index = 0) {
    return gpu::dynamic_shared_memory() + kPipeline.offset + (slot * kBytes) + (index * kPipeline.box_bytes());
  }

  static __device__ __forceinline__ std::uint32_t descriptor(int slot, int index, int line = 0) {
    return gpu::descriptor_address(gpu::shared_address(box(0))) + (slot * (kBytes / 16)) +
           (index * (kPipeline.box_bytes() / 16)) + (line * (kPipeline.line_bytes / 16));
  }

  static __device__ __forceinline__ gpu::SlotBarriers* barriers() { return barriers_of(kPipeline.index); }
  static __device__ __forceinline__ gpu::PipelineWriter writer() { return {barriers(), kPipeline.stages}; }

  // Consumers have no registers to spare for cursors. `use` counts the pipeline's earlier stages.
  static __device__ __forceinline__ int slot_of(unsigned use) { return static_cast<int>(use % kPipeline.stages); }
  static __device__ __forceinline__ void wait_full(unsigned use) {
    barriers()[slot_of(use)].full.wait_unbounded(use / kPipeline.stages % 2);
  }
  static __device__ __forceinline__ void release(unsigned use) {
    if (gpu::lane_index() == 0) barriers()[slot_of(use)].empty.arrive();
  }

  // For a pipeline that consumer warps fill.
  static __device__ __forceinline__ void wait_empty(unsigned use) {
    barriers()[slot_of(use)].empty.wait_unbounded(((use / kPipeline.stages) + 1) % 2);
  }
  static __device__ __forceinline__ void fill(unsigned use) {
    __syncwarp();
    if (gpu::lane_index() == 0) barriers()[slot_of(use)].full.arrive();
  }

  // One thread calls each of these.
  static __device__ __forceinline__ void init(int producers, int consumers) {
#pragma unroll
    for (int slot = 0; slot < kPipeline.stages; ++slot) barriers()[slot].init(producers, consumers);
  }

  // Only 16-bit tiles have more than one box. The map's boxes may be shorter, and then go to `line`.
  static __device__ __forceinline__ void load(int slot, const Map& map, const Origin& origin, int row, int line = 0) {
    gpu::Barrier& full = barriers()[slot].full;
#pragma unroll
    for (int index = 0; index < kPipeline.boxes; ++index)
      gpu::load_box(box(slot, index) + (line * kLineBytes), map.descriptor,
                    {index * (kLineBytes / 2), origin.row + row, origin.head, origin.batch}, full);
  }
};

// Fills the pipeline's next slot once it is empty. `kEachStep` says that no work tile is long enough for that wait to
// trap.
template <bool kEachStep, class Load>
__device__ __forceinline__ void fill_next(gpu::PipelineWriter& pipeline, int bytes, Load load) {
  gpu::Barrier& full = kEachStep ? pipeline.wait_empty() : pipeline.wait_empty_unbounded();
  if (gpu::elect_one()) {
    load(pipeline.slot());
    full.arrive_expecting(bytes);
  }
  __syncwarp();
  pipeline.advance();
}

// Whole warps call everything here but init. Work tiles stay in shared memory, which spares the consumers' registers.
template <class WorkTile>
struct WorkTilePipeline {
  static constexpr int kSlots = 3;
  static constexpr int kWords = sizeof(WorkTile) / sizeof(int);
  static_assert(kWords <= gpu::kWarpThreads);

  static __device__ __forceinline__ gpu::SlotBarriers* barriers() { return barriers_of(kMaxPipelines - 1); }
  static __device__ __forceinline__ gpu::PipelineWriter writer() { return {barriers(), kSlots}; }

  static __device__ __forceinline__ WorkTile& at(int slot) {
    __shared__ __align__(16) int words[kSlots][kWords];
    return *reinterpret_cast<WorkTile*>(words[slot]);
  }

  static __device__ __forceinline__ void init(int reader_warps) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) barriers()[slot].init(1, reader_warps);
  }

  // One lane calls write(work_tile).
  template <class Write>
  static __device__ __forceinline__ void publish(gpu::PipelineWriter& pipeline, Write write) {
    gpu::Barrier& full = pipeline.wait_empty_unbounded();
    if (gpu::elect_one()) {
      write(at(pipeline.slot()));
      full.arrive();
    }
    __syncwarp();
    pipeline.advance();
  }

  // Publishes work tiles until the list ends. Calls visit(work_tile) for each, and draws the next only after that.
  template <class Visit>
  static __device__ __forceinline__ void draw_all(const WorkTileList<WorkTile>& list, Visit visit) {
    gpu::PipelineWriter pipeline = writer();
    const int lane = gpu::lane_index();
    while (true) {
      gpu::Barrier& full = pipeline.wait_empty_unbounded();
      const int end = list.end();
      const int entry = gpu::uniform(lane == 0 ? atomicAdd(list.drawn, 1) : 0);
      if (entry >= gpu::uniform(end)) break;
      WorkTile& work_tile = at(pipeline.slot());
      if (lane < kWords)
        reinterpret_cast<int*>(&work_tile)[lane] = reinterpret_cast<const int*>(list.work_tiles + entry)[lane];
      __syncwarp();
      if (gpu::uniform(work_tile.steps) == kSkip) continue;
      if (lane == 0) full.arrive();
      visit(work_tile);
      pipeline.advance();
    }
    publish(pipeline, [](WorkTile& work_tile) { work_tile.steps = kEnd; });
  }

  // Calls visit(slot, steps) for each work tile, which must be released at some time before the next but one.
  template <class Visit>
  static __device__ __forceinline__ void for_each_slot(Visit visit) {
    for (gpu::PipelineReader pipeline(barriers(), kSlots);; pipeline.advance()) {
      pipeline.wait_full();
      const int steps = gpu::uniform(at(pipeline.slot()).steps);
      if (steps == kEnd) return;
      visit(pipeline.slot(), steps);
    }
  }

  static __device__ __forceinline__ void release(int slot) {
    __syncwarp();
    if (gpu::lane_index() == 0) barriers()[slot].empty.arrive();
  }

  // Calls visit(work_tile, steps) for each work tile, and then releases it.
  template <class Visit>
  static __device__ __forceinline__ void for_each(Visit visit) {
    for_each_slot([&](int slot, int steps) {
      visit(at(slot), steps);
      release(slot);
    });
  }
};

}  // namespace ridgeline::ops::attention::sm90
