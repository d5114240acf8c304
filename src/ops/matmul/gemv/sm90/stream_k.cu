// The stream-K kernel on Hopper, where one more warp fills the stages by TMA.
#include "kernel/arch/sm90/tma_hints.cuh"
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

template <Format kFormat, int kTokens>
class Block : StreamBlock<kFormat, kTokens> {
  using Base = StreamBlock<kFormat, kTokens>;
  using Base::count_, Base::first_, Base::plan_, Base::kBoxes, Base::first_token, Base::stage;

 public:
  using Base::kStageBytes;
  static constexpr int kStages = kFormat == Format::mxfp4 ? 4 : 5;  // more are slower
  // Over half of an SM's memory. Otherwise blocks that start early crowd onto some SMs, whose ports then set the pace.
  static constexpr int kSharedBytes = std::max(kStages * kStageBytes, 114 * 1024);

  __device__ __forceinline__ Block(const MainParameters& parameters, gpu::SlotBarriers* barriers)
      : Base(parameters.common), parameters_(parameters), barriers_(barriers) {}

  // One thread calls this. The first weights come while earlier kernels are ending, but only as far as L2 if those may
  // be writing them.
  __device__ __forceinline__ void load() const {
    Cursor for_weights = first_;
    const auto with_box = [&](Cursor& cursor, auto use) {
      const int layer = plan_.layer_of(cursor.tile);
      const int at[] = {cursor.step * kBoxColumns, (cursor.tile - plan_.first_tiles[layer]) * kTileRows, 0, 0};
      use(parameters_.maps[layer], at);
      cursor.advance(plan_);
    };
    const auto load_weights = [&](int slot) {
      barriers_[slot].full.arrive_expecting(kStageBytes);
      // Unless its lines are the first to leave L2, a deep stream runs at five sixths of memory's rate.
      with_box(for_weights, [&](const CUtensorMap& map, const auto& at) {
        gpu::load_box(stage(slot), map, at, barriers_[slot].full, gpu::evict_first_policy());
      });
    };
    const int early = parameters_.common.problem.settled ? min(kStages, count_) : 0;
    gpu::prefetch_map(parameters_.maps[kMaxLayers]);
#pragma unroll 1
    for (int slot = 0; slot < early; ++slot) load_weights(slot);
    Cursor ahead = first_;
#pragma unroll 1
    for (int left = early > 0 ? 0 : prefetched_steps(); left > 0; --left)
      with_box(ahead, [](const CUtensorMap& map, const auto& at) { gpu::prefetch_box(map, at); });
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
    const auto start = [] {
      gpu::wait_for_previous_kernel();
      gpu::let_next_kernel_start();
    };
    const auto next_stage = [&] {
      pipeline.wait_full();
      return gpu::shared_address(stage(pipeline.slot()));
    };
    Base::template multiply<T>(warp, start, next_stage, [&] {
      __syncwarp();
      pipeline.release_and_advance();
    });
  }

 private:
  // The first loads queue behind them, which costs most where the run is short or arithmetic sets its pace.
  __device__ __forceinline__ int prefetched_steps() const {
    return min(count_, kFormat == Format::mxfp4 ? 2 : max(2, min(count_ / 5, 6)));
  }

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
               Block<kFormat, kTokens>::kSharedBytes},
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
