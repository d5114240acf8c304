// The tiled kernel for every card from 8.0 on. A block computes one tile, from a pipeline of stages that cp.async
// fills.
#pragma once

#include "kernel/launch_order.cuh"
#include "kernel/pipeline/copy_pipeline.cuh"
#include "ops/matmul/sm80/ffma_engine.cuh"
#include "ops/matmul/sm80/mma_engine.cuh"
#include "ops/matmul/sm80/output.cuh"

namespace ridgeline::ops::matmul::sm80 {

// Copies a task's steps along k. The last comes first, since it alone can be short and need zeros.
template <Tile kTile, class LoaderA, class LoaderB>
class Feeder {
 public:
  static constexpr int kOffsetOfB = kTile.operand_bytes(kTile.rows);

  __device__ __forceinline__ Feeder(const Parameters& parameters, const Task& task, std::uint32_t first_stage)
      : a_(parameters.a, task, task.row), b_(parameters.b, task, task.column), steps_left_(task.steps) {
    const int last = task.first_step + task.steps - 1;
    const auto depth =
        static_cast<int>(min(parameters.k - (std::int64_t{last} * kTile.depth), std::int64_t{kTile.depth}));
    LoaderA::copy_padded(a_, last, depth, first_stage);
    LoaderB::copy_padded(b_, last, depth, first_stage + kOffsetOfB);
    a_cursor_ = LoaderA::cursor(a_, task.first_step);
    b_cursor_ = LoaderB::cursor(b_, task.first_step);
    commit();
  }

  __device__ __forceinline__ void copy(std::uint32_t stage, int part) {
    LoaderA::copy(a_, a_cursor_, stage, part);
    LoaderB::copy(b_, b_cursor_, stage + kOffsetOfB, part);
    if (part + 1 == kTile.copy_parts) commit();
  }

 private:
  __device__ __forceinline__ void commit() {
    gpu::commit_copies();
    if (--steps_left_ == 0) a_cursor_.lines = b_cursor_.lines = 0;
  }

  typename LoaderA::Rows a_;
  typename LoaderB::Rows b_;
  gpu::CopyCursor a_cursor_;
  gpu::CopyCursor b_cursor_;
  int steps_left_;
};

// Each slice of a step is read into registers while the one before is multiplied, across the barrier too. So a stage is
// free one slice early, and two stages suffice to keep the tensor cores busy.
template <Tile kTile, class Engine, class Sums>
__device__ __forceinline__ void multiply_tile(const Parameters& parameters, const Task& task, Sums& sums) {
  static_assert(Engine::kSlices % 2 == 0 && kTile.copy_parts <= Engine::kSlices);
  gpu::CopyPipeline<kTile.stages, kTile.stage_bytes()> pipeline(gpu::shared_address(gpu::dynamic_shared_memory()));
  Feeder<kTile, typename Engine::LoaderA, typename Engine::LoaderB> feeder(parameters, task, pipeline.stage(0));
#pragma unroll 1
  for (int stage = 1; stage < kTile.stages - 1; ++stage) {
#pragma unroll
    for (int part = 0; part < kTile.copy_parts; ++part) feeder.copy(pipeline.stage(stage), part);
  }

  // Where the tensor cores' sums are narrow, each step's are added to the rest in fp32.
  constexpr bool kPromotes = kTile.math == Math::fp8 && gpu::kNarrowFp8Sums && kTile.can_promote();
  Sums of_step;
  const auto multiply = [&](const typename Engine::Slice& slice, bool ends_step) __attribute__((always_inline)) {
    Engine::multiply(kPromotes ? of_step : sums, slice);
    if constexpr (kPromotes) {
      if (ends_step) sums.take(of_step);
    }
  };

  const Engine engine;
  typename Engine::Slice slices[2] = {};
#pragma unroll 1
  for (int step = task.steps; step > 0; --step) {
    pipeline.advance();
#pragma unroll
    for (int i = 0; i < Engine::kSlices; ++i) {
      engine.read(slices[i % 2], pipeline.ready_stage(), pipeline.ready_stage() + feeder.kOffsetOfB, i);
      if (i < kTile.copy_parts) feeder.copy(pipeline.free_stage(), i);
      multiply(slices[1 - (i % 2)], /*ends_step=*/i == 0);
    }
  }
  multiply(slices[1], /*ends_step=*/true);
}

template <Tile kTile, bool kOptionA, bool kOptionB>
using EngineFor = std::conditional_t<kTile.math == Math::fp32, FfmaEngine<kTile, kOptionA, kOptionB>,
                                     MmaEngine<kTile, kOptionA, kOptionB>>;

template <Tile kTile, class Sums>
__device__ __forceinline__ void multiply_in_given_formats(const Parameters& parameters, const Task& task, Sums& sums) {
  if constexpr (kTile.math == Math::int8) {
    multiply_tile<kTile, EngineFor<kTile, false, false>>(parameters, task, sums);
  } else {
    const auto option_of = [](const Source& source) {
      return kTile.math == Math::fp8 ? source.matrix.dtype == DType::e5m2 : source.across;
    };
    switch ((option_of(parameters.a) ? 2 : 0) + (option_of(parameters.b) ? 1 : 0)) {
      case 0:
        return multiply_tile<kTile, EngineFor<kTile, false, false>>(parameters, task, sums);
      case 1:
        return multiply_tile<kTile, EngineFor<kTile, false, true>>(parameters, task, sums);
      case 2:
        return multiply_tile<kTile, EngineFor<kTile, true, false>>(parameters, task, sums);
      default:
        return multiply_tile<kTile, EngineFor<kTile, true, true>>(parameters, task, sums);
    }
  }
}

template <Tile kTile>
__device__ __forceinline__ void compute_tile(const Parameters& parameters) {
  const Task task = parameters.schedule.task(static_cast<int>(blockIdx.x), 0);
  std::conditional_t<kTile.math == Math::fp32, FfmaSums<kTile>, MmaSums<kTile>> sums;
  gpu::wait_for_previous_kernel();
  multiply_in_given_formats<kTile>(parameters, task, sums);
  gpu::let_next_kernel_start();
  __syncthreads();
  // Found again, since holding it would cost the main loop registers.
  store_sums<kTile>(parameters, parameters.schedule.task(gpu::fresh_block_index(), 0), sums);
}

template <Math kMath, Size kSize>
__global__ void __launch_bounds__(tile_of(kMath, kSize).threads(), tile_of(kMath, kSize).blocks_per_sm)
    matmul_tiled(const __grid_constant__ Parameters parameters) {
  compute_tile<tile_of(kMath, kSize)>(parameters);
}

template <Math kMath>
KernelFunction instance_of(Size size) {
  const KernelFunction instances[] = {matmul_tiled<kMath, Size::large>, matmul_tiled<kMath, Size::medium>,
                                      matmul_tiled<kMath, Size::small>};
  return instances[static_cast<std::size_t>(size)];
}

}  // namespace ridgeline::ops::matmul::sm80
