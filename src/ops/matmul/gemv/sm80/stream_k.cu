// The stream-K kernel for quantised weights on other cards, where all its threads fill the stages.
#include "kernel/pipeline/copy_pipeline.cuh"
#include "ops/matmul/gemv/stream_k/block.cuh"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::matmul::gemv {
namespace {

constexpr int kThreads = kWarps<Format::fp8> * gpu::kWarpThreads;
constexpr int kLineBytes = 2 * kBoxColumns;

template <Format kFormat, int kTokens>
class Block : StreamBlock<kFormat, kTokens> {
  using Base = StreamBlock<kFormat, kTokens>;
  using Base::count_, Base::first_, Base::plan_, Base::common_, Base::kBoxes;

 public:
  using Base::Base, Base::kStageBytes;
  static constexpr int kStages = 99 * 1024 / kStageBytes;  // which the smallest SM holds

  template <class T>
  __device__ __forceinline__ void run() const {
    gpu::CopyPipeline<kStages, kStageBytes> pipeline(gpu::shared_address(gpu::dynamic_shared_memory()));
    Cursor cursor = first_;
    int left = count_;
    const auto fill = [&](std::uint32_t stage) {
      if (left-- > 0) copy(cursor, stage);
      cursor.advance(plan_);
      gpu::commit_copies();
    };
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) fill(pipeline.stage(stage));
    const auto next_stage = [&] {
      pipeline.advance();
      fill(pipeline.free_stage());
      return pipeline.ready_stage();
    };
    Base::template multiply<T>(gpu::warp_index(), [] {}, next_stage, [] {});
  }

 private:
  __device__ __forceinline__ void copy(const Cursor& at, std::uint32_t stage) const {
    const Problem& problem = common_.problem;
    const int index = plan_.layer_of(at.tile);
    const Layer& layer = problem.layers[index];
    const int row = (at.tile - plan_.first_tiles[index]) * kTileRows;
    const int byte = at.step * kLineBytes;
    WeightTile{stage}.copy_from<kThreads>(layer.weight[row] + byte, layer.weight.pitch, layer.rows - row,
                                          (2 * problem.columns / kBoxes) - byte);
#pragma unroll
    for (auto i = static_cast<int>(threadIdx.x); i < kBoxes * kTokens * 8; i += kThreads) {
      const int box = i / 8 / kTokens;
      const int token = i / 8 % kTokens;
      const int from = (kBoxes * byte) + (box * kLineBytes) + (16 * (i % 8));
      gpu::copy_vector_async(
          stage + WeightTile::kBytes + (box * TokenTile<kTokens>::kBytes) + WeightTile::offset_of(token, i % 8),
          problem.x[Base::first_token() + token] + from,
          Base::first_token() + token < problem.tokens && from < 2 * problem.columns);
    }
  }
};

template <class T, Format kFormat, int kTokens>
__global__ void __launch_bounds__(kThreads, 1)
    matmul_stream_k_sm80(const __grid_constant__ StreamParameters parameters) {
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  Block<kFormat, kTokens>(parameters).template run<T>();
}

template <class T, Format kFormat, int kTokens = 8>
void multiply(const StreamParameters& parameters, const Call& call) {
  if constexpr (kTokens == 8) {
    if (parameters.problem.tokens > kTokens) return multiply<T, kFormat, 32>(parameters, call);
  }
  gpu::launch(matmul_stream_k_sm80<T, kFormat, kTokens>,
              {dim3(parameters.plan.blocks(), ceil_div(parameters.problem.tokens, kTokens)), kThreads,
               Block<kFormat, kTokens>::kStages * Block<kFormat, kTokens>::kStageBytes},
              call.context, parameters);
}

}  // namespace

void launch_sm80_stream_k(const Problem& problem, const Call& call) {
  const auto of_fp8 =
      problem.dtype == DType::fp16 ? multiply<__half, Format::fp8> : multiply<__nv_bfloat16, Format::fp8>;
  run_stream(problem, call, problem.format == Format::fp8 ? of_fp8 : multiply<__nv_bfloat16, Format::mxfp4>);
}

}  // namespace ridgeline::ops::matmul::gemv
