// Dense matmul as an instance of the Hopper GEMM.
#pragma once

#include <utility>

#include "ops/matmul/sm90/epilogue.cuh"
#include "ops/matmul/sm90/formats.cuh"
#include "ops/matmul/sm90/producer.cuh"

namespace ridgeline::ops::matmul::sm90 {

template <Tile kTile, Precisions kPrecisions>
struct DenseGemm {
  static constexpr Roles kRoles{kTile.consumers, kTile.producer_registers(), kTile.consumer_registers()};
  using Accumulators = sm90::Accumulators<kTile>;

  const Parameters& parameters;

  __device__ __forceinline__ bool is_clustered() const { return parameters.neighbours > 1; }
  __device__ __forceinline__ int map_count() const { return parameters.out_mapped ? 3 : 2; }
  __device__ __forceinline__ const CUtensorMap& map(int index) const { return parameters.maps[index]; }
  __device__ __forceinline__ int steps_of(const WorkTile& tile) const { return tile.steps; }
  __device__ __forceinline__ int lead(const Mainloop<false>& /*mainloop*/, bool is_last) const {
    return is_last ? parameters.last_lead : parameters.lead;
  }
  __device__ __forceinline__ StaticScheduler scheduler() const { return {parameters.schedule, parameters.clusters}; }
  __device__ __forceinline__ TileEpilogue<kTile, kPrecisions != Precisions::halves> epilogue(int consumer,
                                                                                             int warp) const {
    return {parameters, {consumer, warp}};
  }

  __device__ __forceinline__ void preload_parameters() const {
    gpu::preload_parameters</*kFrom=*/offsetof(Parameters, operands)>(parameters);
  }

  __device__ __forceinline__ void init_barriers(int warp) const {
    constexpr int kWarps = kTile.consumers * gpu::kWarpgroupWarps;
    Bookkeeping<kTile>& shared = bookkeeping<kTile>(parameters);
#pragma unroll 1
    for (int slot = warp; slot < parameters.stages; slot += kWarps)
      shared.stages[slot].init(2, kWarps * parameters.neighbours);
    if (warp == kWarps - 1) shared.vectors.init(2 * gpu::kWarpThreads, kWarps);
  }

  template <class Scheduler>
  __device__ __forceinline__ void produce(Scheduler& scheduler, int warp) const {
    if (warp == 0) {
      OperandLoader<kTile, kPrecisions, 0, Scheduler>(parameters).run(scheduler);
    } else if (warp == 1) {
      OperandLoader<kTile, kPrecisions, 1, Scheduler>(parameters).run(scheduler);
    } else if (parameters.has_vectors) {
      warp == 2 ? load_vectors<kTile, true>(parameters, scheduler) : load_vectors<kTile, false>(parameters, scheduler);
    }
  }

  __device__ __forceinline__ Mainloop<false> mainloop(int consumer) const {
    const auto& [a, b] = parameters.operands;
    const unsigned writers = a.sharers.of(gpu::rank_in_cluster()) | b.sharers.of(gpu::rank_in_cluster());
    return {stages_of<kTile>(parameters), writers, consumer, b.stage_offset + (consumer * kTile.panels() * kBoxBytes),
            0};
  }

  template <class... Hooks>
  __device__ __forceinline__ void multiply(Mainloop<false>& mainloop, Accumulators& acc, const WorkTile& tile,
                                           Hooks... hooks) const {
    if constexpr (kPrecisions != Precisions::extra) {
      multiply_usual<kPrecisions == Precisions::usual>(parameters, mainloop, acc, tile.steps, hooks...);
    } else {
      multiply_extra(parameters, mainloop, acc, tile.steps, hooks...);
    }
  }
};

template <std::size_t kIndex, Precisions kPrecisions, int kThreads = kTiles[kIndex].threads(),
          int kBlocks = kTiles[kIndex].blocks_per_sm()>
__global__ void __launch_bounds__(kThreads, kBlocks) matmul_wgmma(const __grid_constant__ Parameters parameters) {
  const int warp = gpu::warp_index();
  if (warp == 2 || warp == 3) prefetch(parameters.prefetches[warp - 2]);  // the first two are about to load
  gemm::run(DenseGemm<kTiles[kIndex], kPrecisions>{parameters});
}

template <std::size_t kSource>
KernelFunction instance_in_source(std::size_t tile) {
  return [&]<std::size_t... kNth>(std::index_sequence<kNth...>) {
    const KernelFunction instances[] = {matmul_wgmma<kSource + (kNth * kInstanceSources), Precisions::usual>...};
    return instances[tile / kInstanceSources];
  }(std::make_index_sequence<ceil_div(kTiles.size() - kSource, kInstanceSources)>{});
}

}  // namespace ridgeline::ops::matmul::sm90
