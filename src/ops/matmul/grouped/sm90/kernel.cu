#include <utility>

#include "ops/matmul/grouped/sm90/gather.cuh"
#include "ops/matmul/grouped/sm90/scheduler.cuh"
#include "ops/matmul/sm90/first_rows.cuh"
#include "ops/matmul/sm90/kernel.cuh"

namespace ridgeline::ops::matmul::grouped {
namespace {

template <sm90::Tile kTile>
struct GroupedGemm : sm90::DenseGemm<kTile, sm90::Precisions::halves> {
  const HopperParameters& grouped;

  __device__ __forceinline__ auto scheduler() const { return SpanScheduler(grouped); }
};

template <std::size_t kIndex>
struct GemmAlongK : GroupedGemm<hopper_tile(kIndex)> {};

constexpr sm90::Tile kFirstTile = hopper_tile(0);

// It loads and multiplies only the units of rows that its span has.
struct GemmAlongM : GroupedGemm<kFirstTile> {
  template <class Scheduler>
  __device__ __forceinline__ void produce(Scheduler& scheduler, int warp) const {
    warp == 0 ? load_rows(scheduler) : GroupedGemm::produce(scheduler, warp);
  }

  // The blocks of a pair take turns at the units.
  template <class Scheduler>
  __device__ __forceinline__ void load_rows(Scheduler& scheduler) const {
    constexpr int kUnitBytes = kUnitRows * sm90::kLineBytes;
    const int blocks = parameters.neighbours;
    Producer producer(sm90::stages_of<kFirstTile>(parameters));
    producer.run(scheduler, [&](const WorkTile& tile, bool /*is_last*/) {
      const int units = ceil_div(tile.inner_batch - tile.row, kUnitRows);
      producer.fill(0, sm90::kBoxSide, tile.steps, units * kUnitBytes,
                    [&](std::byte* stage, int k, gpu::Barrier& full) {
#pragma unroll 1
                      for (int unit = gpu::rank_in_cluster(); unit < units; unit += blocks) {
                        const int at[] = {k, tile.row + (unit * kUnitRows), 0, 0};
                        if (blocks == 1) {
                          gpu::load_box(stage + (unit * kUnitBytes), parameters.maps[0], at, full);
                        } else {
                          gpu::multicast_box(stage + (unit * kUnitBytes), parameters.maps[0], at, full, 0b11);
                        }
                      }
                    });
    });
  }

  template <class... Hooks>
  __device__ __forceinline__ void multiply(Mainloop<false>& mainloop, Accumulators& acc, const WorkTile& tile,
                                           Hooks... hooks) const {
    const auto with = [&]<DType kDType>() {
      const auto loop = [&]<gpu::Major kMajor>() {
        using Operands = FromShared<gpu::OperandFormat<kDType, kMajor>, gpu::OperandFormat<kDType>>;
        sm90::multiply_first_rows<kFirstTile>(mainloop, Operands{}, acc, grouped.rows - tile.row, tile.steps, hooks...);
      };
      parameters.operands[1].k_major ? loop.template operator()<gpu::Major::k>()
                                     : loop.template operator()<gpu::Major::mn>();
    };
    parameters.math == sm90::Math::fp16 ? with.template operator()<DType::fp16>()
                                        : with.template operator()<DType::bf16>();
  }
};

struct GatheringGemm : GroupedGemm<kFirstTile> {
  __device__ __forceinline__ void init_barriers(int warp) const { init_for_gathering<kFirstTile>(parameters, warp); }

  template <class Scheduler>
  __device__ __forceinline__ void produce(Scheduler& scheduler, int warp) const {
    grouped.gathers_b ? produce<1>(scheduler, warp) : produce<0>(scheduler, warp);
  }

  template <int kGathered, class Scheduler>
  __device__ __forceinline__ void produce(Scheduler& scheduler, int warp) const {
    constexpr int kBoxes = (kGathered == 0 ? kFirstTile.rows : kFirstTile.columns) / sm90::kBoxSide;
    if (warp == 0) {
      sm90::OperandLoader<kFirstTile, sm90::Precisions::halves, 1 - kGathered, Scheduler>(parameters).run(scheduler);
    } else {
      Gatherer<kFirstTile, sm90::kBoxSide, kBoxes>(parameters, grouped.gather, kGathered, warp - 1)
          .run_along_k(scheduler, kGathered == 0 ? &WorkTile::row : &WorkTile::column);
    }
  }
};

template <class Gemm, int kThreads = (1 + Gemm::kRoles.consumers) * gpu::kWarpgroupThreads>
__global__ void __launch_bounds__(kThreads, 1) grouped_wgmma(const __grid_constant__ HopperParameters parameters) {
  gemm::run(Gemm{parameters.dense, parameters});
}

}  // namespace

HopperKernel instance_along_m() { return grouped_wgmma<GemmAlongM>; }

HopperKernel instance_along_k(std::size_t index) {
  return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array<HopperKernel, sizeof...(kIndex)>{grouped_wgmma<GemmAlongK<kIndex>>...}[index];
  }(std::make_index_sequence<kHopperTiles.size()>{});
}

HopperKernel gathering_instance() { return grouped_wgmma<GatheringGemm>; }

}  // namespace ridgeline::ops::matmul::grouped
