#include "ops/gated/sm90/passes.cuh"
#include "ops/matmul/grouped/sm90/gather.cuh"
#include "ops/matmul/grouped/sm90/scheduler.cuh"

namespace ridgeline::ops::gated {
namespace {

namespace sm90 = matmul::sm90;
namespace grouped = matmul::grouped;

constexpr int kThreads = sm90::sliced_tile(false).threads();
static_assert(2 * sm90::sliced_tile(true).rows == kSpanRows);

// Where a pair of blocks shares the weights, each loads one consumer's for both.
template <sm90::Tile kTile, class Scheduler>
__device__ __forceinline__ void load_both_weights(const sm90::Parameters& dense, Scheduler& scheduler) {
  constexpr int kBoxes = kTile.columns / kBoxRows;
  constexpr int kBoxBytes = kBoxRows * sm90::kLineBytes;
  const sm90::OperandLoads& loads = dense.operands[1];
  gemm::Producer producer(sm90::stages_of<kTile>(dense));
  producer.run(scheduler, [&](const gemm::WorkTile& tile, bool /*is_last*/) {
    const bool shares = tile.shares && loads.sharers.count > 1;
    producer.fill(0, sm90::kBoxSide, tile.steps, kBoxes * kBoxBytes, [&](std::byte* stage, int k, gpu::Barrier& full) {
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        std::byte* const target = stage + loads.stage_offset + (box * kBoxBytes);
        const int at[] = {k, (tile.column / 2) + (box / 2 * kBoxRows), 0, tile.outer_batch & loads.outer_batch_mask};
        if (!shares) {
          gpu::load_box(target, dense.maps[1 + (box % 2)], at, full);
        } else if (box / (kBoxes / 2) == gpu::rank_in_cluster()) {
          gpu::multicast_box(target, dense.maps[1 + (box % 2)], at, full, 0b11);
        }
      }
    });
  });
}

template <class T, template <class, Kind> class Pass, Kind kKind>
struct GatedGemm : sm90::SlicedGemm<T, Pass<T, kKind>, kKind != Kind::dense> {
  using Base = sm90::SlicedGemm<T, Pass<T, kKind>, kKind != Kind::dense>;
  static constexpr sm90::Tile kTile = Base::kTile;
  static constexpr bool kRouted = kKind != Kind::dense;
  static constexpr bool kForward = std::is_same_v<Pass<T, kKind>, ForwardPass<T, kKind>>;

  const Parameters& own;

  __device__ __forceinline__ int map_count() const { return kForward ? 3 : 2; }

  __device__ __forceinline__ auto scheduler() const {
    if constexpr (kRouted) {
      return grouped::SpanScheduler(own);
    } else {
      return Base::scheduler();
    }
  }

  __device__ __forceinline__ void init_barriers(int warp) const {
    kRouted ? grouped::init_for_gathering<kTile>(own.dense, warp) : Base::init_barriers(warp);
  }

  template <class Scheduler>
  __device__ __forceinline__ void produce(Scheduler& scheduler, int warp) const {
    if (warp == 0) {
      if constexpr (kForward) {
        load_both_weights<kTile>(own.dense, scheduler);
      } else {
        sm90::OperandLoader<kTile, sm90::Precisions::halves, 1, Scheduler>(own.dense).run(scheduler);
      }
    } else if constexpr (kRouted) {
      grouped::Gatherer<kTile, kTile.rows, 1>(own.dense, own.gather, 0, warp - 1).run_along_m(scheduler);
    } else if (warp == 1) {
      sm90::OperandLoader<kTile, sm90::Precisions::halves, 0, Scheduler>(own.dense).run(scheduler);
    }
  }
};

template <class T, template <class, Kind> class Pass, Kind kKind>
__global__ void __launch_bounds__(kThreads, 1) gated_wgmma(const __grid_constant__ Parameters parameters) {
  gemm::run(GatedGemm<T, Pass, kKind>{{{parameters.dense}, Pass<T, kKind>(parameters)}, parameters});
}

template <template <class, Kind> class Pass>
KernelFunction instance(DType dtype, Kind kind) {
  const auto of = []<class T>(T /*type*/) {
    return std::array{gated_wgmma<T, Pass, Kind::dense>, gated_wgmma<T, Pass, Kind::stacked>,
                      gated_wgmma<T, Pass, Kind::interleaved>};
  };
  return (dtype == DType::fp16 ? of(__half{}) : of(__nv_bfloat16{})).at(static_cast<std::size_t>(kind));
}

}  // namespace

KernelFunction forward_instance(DType dtype, Kind kind) { return instance<ForwardPass>(dtype, kind); }
KernelFunction backward_instance(DType dtype, Kind kind) { return instance<BackwardPass>(dtype, kind); }

}  // namespace ridgeline::ops::gated
