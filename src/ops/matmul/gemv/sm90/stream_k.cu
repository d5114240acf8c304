// The stream-K kernel on Hopper, where one more warp fills the stages by TMA.
#include "kernel/arch/sm90/tma.cuh"
#include "kernel/pipeline/pipeline.cuh"
#include "ops/matmul/gemv/stream_k/block.cuh"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/tensor_map.h"

namespace ridgeline::ops::matmul::gemv {
namespace {

template <Format kFormat>
constexpr int kThreads = (kWarps<kFormat> + 1) * gpu::kWarpThreads;

struct MainParameters {
  CUtensorMap maps[kMaxLayers + 1];  // x's is the last
  StreamParameters common;
};

// Unless its lines are the first to leave L2, a deep stream runs at five sixths of memory's rate.
__device__ __forceinline__ void stream_box(void* shared, const CUtensorMap& map, int column, int row,
                                           gpu::Barrier& full) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, {%2, %3, "
      "0, 0}], [%4], %5;" ::"r"(gpu::shared_address(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(gpu::shared_address(full.word())), "l"(gpu::evict_first_policy())
      : "memory");
}

template <Format kFormat, int kTokens>
class Block : StreamBlock<kFormat, kTokens> {
  using Base = StreamBlock<kFormat, kTokens>;
  using Base::count_, Base::first_, Base::plan_, Base::kBoxes, Base::first_token, Base::stage;

 public:
  using Base::kStageBytes;
  // Over half of an SM's memory. Otherwise blocks that start early crowd onto some SMs, whose ports then set the pace.
  static constexpr int kStages = ceil_div(114 * 1024, kStageBytes);

  __device__ __forceinline__ Block(const MainParameters& parameters, gpu::SlotBarriers* barriers)
      : Base(parameters.common), parameters_(parameters), barriers_(barriers) {}

  // One thread calls this. The first stages' weights come while earlier kernels are ending.
  __device__ __forceinline__ void load() const {
    Cursor for_weights = first_;
    const auto load_weights = [&](int slot) {
      const int layer = plan_.layer_of(for_weights.tile);
      barriers_[slot].full.arrive_expecting(kStageBytes);
      stream_box(stage(slot), parameters_.maps[layer], for_weights.step * kBoxColumns,
                 (for_weights.tile - plan_.first_tiles[layer]) * kTileRows, barriers_[slot].full);
      for_weights.advance(plan_);
    };
    const int early = parameters_.common.problem.settled ? min(kStages, count_) : 0;
    gpu::prefetch_map(parameters_.maps[kMaxLayers]);
#pragma unroll 1
    for (int slot = 0; slot < early; ++slot) load_weights(slot);
    gpu::wait_for_previous_kernel();
    gpu::let_next_kernel_start();

    gpu::PipelineWriter pipeline(barriers_, kStages);
    Cursor for_tokens = first_;
#pragma unroll 1
    for (int i = 0; i < count_; ++i, pipeline.advance(), for_tokens.advance(plan_)) {
      gpu::Barrier& full = pipeline.wait_empty();
      if (i >= early) load_weights(pipeline.slot());
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        gpu::load_box(stage(pipeline.slot()) + WeightTile::kBytes + (box * TokenTile<kTokens>::kBytes),
                      parameters_.maps[kMaxLayers],
                      {((for_tokens.step * kBoxes) + box) * kBoxColumns, first_token(), 0, 0}, full);
      }
    }
    pipeline.wait_until_drained();
  }

  template <class T>
  __device__ __forceinline__ void multiply(int warp) const {
    gpu::PipelineReader pipeline(barriers_, kStages);
    gpu::wait_for_previous_kernel();
    gpu::let_next_kernel_start();
    const auto next_stage = [&] {
      pipeline.wait_full();
      return stage(pipeline.slot());
    };
    Base::template multiply<T>(warp, next_stage, [&] {
      __syncwarp();
      pipeline.release_and_advance();
    });
  }

 private:
  const MainParameters& parameters_;
  gpu::SlotBarriers* barriers_;
};

template <class T, Format kFormat, int kTokens>
__global__ void __launch_bounds__(kThreads<kFormat>, 1)
    matmul_stream_k(const __grid_constant__ MainParameters parameters) {
  __shared__ gpu::SlotBarriers barriers[Block<kFormat, kTokens>::kStages];
  if (static_cast<int>(threadIdx.x) < Block<kFormat, kTokens>::kStages) {
    barriers[threadIdx.x].init(1, kWarps<kFormat>);
    gpu::publish_barriers();
  }
  const Block<kFormat, kTokens> block(parameters, barriers);
  __syncthreads();
  const int warp = gpu::warp_index();
  if (warp < kWarps<kFormat>) {
    block.template multiply<T>(warp);
  } else if (gpu::elect_one()) {
    block.load();
  }
}

CUtensorMap map_of(const Rows& rows, int count, int columns, int box_rows) {
  return gpu::swizzled_map({rows.data, 2, {columns, count, 1, 1}, {rows.pitch / 2, 0, 0}, /*is_streamed=*/true},
                           box_rows);
}

template <class T, Format kFormat, int kTokens>
void multiply(const StreamParameters& common, const Call& call) {
  const Problem& problem = common.problem;
  MainParameters parameters{{}, common};
  for (int i = 0; i < problem.layer_count; ++i)
    parameters.maps[i] =
        map_of(problem.layers[i].weight, problem.layers[i].rows, problem.columns / packing_of(kFormat), kTileRows);
  parameters.maps[kMaxLayers] = map_of(problem.x, problem.tokens, problem.columns, kTokens);
  gpu::launch(matmul_stream_k<T, kFormat, kTokens>,
              {dim3(common.plan.blocks(), ceil_div(problem.tokens, kTokens)), kThreads<kFormat>,
               Block<kFormat, kTokens>::kStages * Block<kFormat, kTokens>::kStageBytes},
              call.context, parameters);
}

template <class T, Format kFormat>
void launch_both(const Problem& problem, const Call& call) {
  constexpr int kFewest = kFormat == Format::plain ? 16 : 8;
  constexpr int kMost = kFormat == Format::plain ? kMaxStreamTokens : 32;  // for which there are registers
  run_stream(problem, call,
             problem.tokens <= kFewest ? multiply<T, kFormat, kFewest>
             : problem.tokens <= 16    ? multiply<T, kFormat, 16>
             : problem.tokens <= 32    ? multiply<T, kFormat, 32>
                                       : multiply<T, kFormat, kMost>);
}

}  // namespace

void launch_stream_k(const Problem& problem, const Call& call) {
  if (problem.format == Format::mxfp4) return launch_both<__nv_bfloat16, Format::mxfp4>(problem, call);
  const auto with = [&]<class T>(T /*type*/) {
    (problem.format == Format::fp8 ? launch_both<T, Format::fp8> : launch_both<T, Format::plain>)(problem, call);
  };
  problem.dtype == DType::fp16 ? with(__half{}) : with(__nv_bfloat16{});
}

}  // namespace ridgeline::ops::matmul::gemv
