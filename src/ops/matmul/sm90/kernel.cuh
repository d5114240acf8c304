// The persistent, warp-specialised matmul: one warpgroup loads with TMA while the others multiply and store.
#pragma once

#include <utility>

#include "ops/matmul/sm90/mainloop.cuh"
#include "ops/matmul/sm90/output.cuh"
#include "ops/matmul/sm90/producer.cuh"
#include "ops/matmul/sm90/staged_writer.cuh"

namespace ridgeline::ops::matmul::sm90 {

template <Tile kTile>
__device__ __forceinline__ void write_results(const Parameters& parameters, Place<kTile> place,
                                              StagedWriter<kTile>& writer, const Task& tile, Sums<kTile>& sums,
                                              bool is_last) {
  if (parameters.out.dtype == DType::fp16) {
    writer.template write<DType::fp16>(tile, sums, is_last);
  } else if (parameters.out.dtype == DType::bf16) {
    writer.template write<DType::bf16>(tile, sums, is_last);
  } else {
    store_words(parameters, place, tile, sums);
  }
}

template <Tile kTile, Precisions kPrecisions>
__device__ __forceinline__ void consume(const Parameters& parameters, Place<kTile> place) {
  constexpr int kConsumerThreads = kTile.consumers * gpu::kWarpgroupThreads;
  Multiplier<kTile> multiplier(parameters, place);
  StagedWriter<kTile> writer(parameters, place);
  gpu::PipelineReader vectors(&bookkeeping<kTile>(parameters).vectors, 1);

  for_each_tile(parameters, first_tile_of_block(parameters), [&](const Task& tile, bool is_last) {
    // By this step the previous tile's first half has left. Consumers differ, so that one keeps the tensor cores busy.
    const int quiet_step = min(3 + place.consumer, tile.steps - 1);
    // The first consumer takes the tensor cores and finishes early. Each one's epilogue then hides behind the others'
    // sums.
    const int lead = is_last ? parameters.last_lead : parameters.lead;
    const bool staggered = kTile.consumers > 1 && lead > 0;
    const int yield_step = staggered && place.consumer > 0 ? max(tile.steps - 1 - lead, 0) : -1;

    Sums<kTile> sums;
    ColumnVectors<kTile> columns;
    const auto after_issuing = [&](int step) {
      if (step == quiet_step) writer.send_held_half();
      if (kTile.consumers > 1 && step == yield_step) gpu::sync_threads(kLeadBarrier, kConsumerThreads);
    };
    const auto before_the_end = [&] {
      if (staggered && place.consumer == 0) gpu::signal_threads(kLeadBarrier, kConsumerThreads);
      if (parameters.has_vectors) {
        vectors.wait_full();
        columns.load(parameters, place);
      }
      if (!is_last) writer.claim_buffer();
    };
    if constexpr (kPrecisions == Precisions::usual) {
      multiplier.multiply(sums, tile.steps, after_issuing, before_the_end);
    } else {
      multiplier.multiply_extra(sums, tile.steps, after_issuing, before_the_end);
    }

    apply_epilogue(parameters, place, columns, sums);

    write_results(parameters, place, writer, tile, sums, is_last);
    if (parameters.has_vectors) {
      __syncwarp();
      vectors.release_and_advance();
    }
  });
  gpu::wait_until_stores_read();  // shared memory must outlive them
}

// Each barrier costs a fence, so the consumer warps share them out.
template <Tile kTile>
__device__ __forceinline__ void init_barriers(const Parameters& parameters, int consumer_warp) {
  constexpr int kWarps = kTile.consumers * gpu::kWarpgroupWarps;
  Bookkeeping<kTile>& shared = bookkeeping<kTile>(parameters);
  if (gpu::elect_one()) {
#pragma unroll 1
    for (int slot = consumer_warp; slot < parameters.stages; slot += kWarps) {
      shared.stages[slot].init(2, kWarps * parameters.neighbours);
    }
    if (consumer_warp == kWarps - 1) shared.vectors.init(2 * gpu::kWarpThreads, kWarps);
    gpu::publish_barriers();
  }
  __syncwarp();
}

// Every thread calls this, and returns once the cluster's barriers are ready.
template <Tile kTile, class Meanwhile>
__device__ __forceinline__ void wait_for_barriers(const Parameters& parameters, Meanwhile meanwhile) {
  const bool clustered = parameters.neighbours > 1;
  if (clustered) gpu::arrive_in_cluster();
  meanwhile();
  if (clustered) {
    gpu::wait_for_cluster();
  } else {
    gpu::sync_threads(kStartBarrier, kTile.threads());
  }
}

// A block that fills its SM starts only when the previous kernel's has left. So the way to the first load is on the
// critical path, and the consumers do all that they can of it.
template <std::size_t kIndex, Precisions kPrecisions, int kThreads = kTiles[kIndex].threads(),
          int kBlocks = kTiles[kIndex].blocks_per_sm()>
__global__ void __launch_bounds__(kThreads, kBlocks) matmul_wgmma(const __grid_constant__ Parameters parameters) {
  constexpr Tile kTile = kTiles[kIndex];
  const int warp = gpu::warp_index();
  if (warp < gpu::kWarpgroupWarps) {
    if (warp < (parameters.out_mapped ? 3 : 2) && gpu::elect_one()) gpu::prefetch_map(parameters.maps[warp]);
    __syncwarp();
    gpu::shrink_registers<kTile.producer_registers()>();
    Task tile;
    wait_for_barriers<kTile>(parameters, [&] {
      tile = first_tile_of_block(parameters);
      asm volatile("" : "+r"(tile.row), "+r"(tile.column));  // or the compiler would put it off until after the wait
    });
    produce<kTile, kPrecisions>(parameters, tile, warp);
  } else {
    init_barriers<kTile>(parameters, warp - gpu::kWarpgroupWarps);
    wait_for_barriers<kTile>(parameters, [] {});
    gpu::grow_registers<kTile.consumer_registers()>();
    gpu::preload_parameters</*kFrom=*/offsetof(Parameters, operands)>(parameters);
    consume<kTile, kPrecisions>(parameters, {(warp / gpu::kWarpgroupWarps) - 1, warp % gpu::kWarpgroupWarps});
  }
}

template <std::size_t kSource>
KernelFunction instance_in_source(std::size_t tile) {
  return [&]<std::size_t... kNth>(std::index_sequence<kNth...>) {
    const KernelFunction instances[] = {matmul_wgmma<kSource + (kNth * kInstanceSources), Precisions::usual>...};
    return instances[tile / kInstanceSources];
  }(std::make_index_sequence<ceil_div(kTiles.size() - kSource, kInstanceSources)>{});
}

}  // namespace ridgeline::ops::matmul::sm90
