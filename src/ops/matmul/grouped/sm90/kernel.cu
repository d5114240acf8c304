#include <utility>

#include "ops/matmul/grouped/sm90/gather.cuh"
#include "ops/matmul/grouped/sm90/scheduler.cuh"
#include "ops/matmul/sm90/kernel.cuh"

namespace ridgeline::ops::matmul::grouped {
namespace {

template <sm90::Tile kTile>
struct GroupedGemm : sm90::DenseGemm<kTile, sm90::Precisions::halves> {
  const HopperParameters& grouped;

  __device__ __forceinline__ auto scheduler() const { return SpanScheduler(grouped); }
};

template <std::size_t kIndex, int kThreads = sm90::kTiles[kIndex].threads()>
__global__ void __launch_bounds__(kThreads, 1) grouped_wgmma(const __grid_constant__ HopperParameters parameters) {
  gemm::run(GroupedGemm<sm90::kTiles[kIndex]>{{parameters.dense}, parameters});
}

constexpr sm90::Tile kGatheringTile = hopper_tile(0);

struct GatheringGemm : GroupedGemm<kGatheringTile> {
  __device__ __forceinline__ void init_barriers(int warp) const {
    init_for_gathering<kGatheringTile>(parameters, warp);
  }

  template <class Scheduler>
  __device__ __forceinline__ void produce(Scheduler& scheduler, int warp) const {
    grouped.gathers_b ? produce<1>(scheduler, warp) : produce<0>(scheduler, warp);
  }

  template <int kGathered, class Scheduler>
  __device__ __forceinline__ void produce(Scheduler& scheduler, int warp) const {
    constexpr int kBoxes = (kGathered == 0 ? kGatheringTile.rows : kGatheringTile.columns) / sm90::kBoxSide;
    if (warp == 0) {
      sm90::OperandLoader<kGatheringTile, sm90::Precisions::halves, 1 - kGathered, Scheduler>(parameters)
          .run(scheduler);
    } else {
      Gatherer<kGatheringTile, sm90::kBoxSide, kBoxes>(parameters, grouped.gather, kGathered, warp - 1)
          .run_along_k(scheduler, kGathered == 0 ? &WorkTile::row : &WorkTile::column);
    }
  }
};

__global__ void __launch_bounds__(3 * gpu::kWarpgroupThreads, 1)
    grouped_gathering_wgmma(const __grid_constant__ HopperParameters parameters) {
  gemm::run(GatheringGemm{{{parameters.dense}, parameters}});
}

}  // namespace

HopperKernel gathering_instance() { return grouped_gathering_wgmma; }

HopperKernel hopper_instance(std::size_t index) {
  return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array<HopperKernel, sizeof...(kIndex)>{grouped_wgmma<kHopperTiles[kIndex]>...}[index];
  }(std::make_index_sequence<kHopperTiles.size()>{});
}

}  // namespace ridgeline::ops::matmul::grouped
