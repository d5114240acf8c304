// The tiled kernel for every card from 8.0 on. A block computes one tile, from a pipeline of stages that cp.async
// fills.
#pragma once

#include "kernel/gemm/sm80/mainloop.cuh"
#include "kernel/launch_order.cuh"
#include "ops/matmul/sm80/ffma_engine.cuh"
#include "ops/matmul/sm80/mma_engine.cuh"
#include "ops/matmul/sm80/output.cuh"

namespace ridgeline::ops::matmul::sm80 {

// Copies a work tile's steps along k. The last comes first, since it alone can be short and need zeros.
template <Tile kTile, class LoaderA, class LoaderB>
class Producer {
 public:
  static constexpr int kParts = kTile.copy_parts;
  static constexpr int kFilledStages = 1;

  __device__ __forceinline__ Producer(const Parameters& parameters, const WorkTile& work_tile,
                                      std::uint32_t first_stage)
      : a_(parameters.a, work_tile, work_tile.row),
        b_(parameters.b, work_tile, work_tile.column),
        steps_left_(work_tile.steps) {
    const int last = work_tile.first_step + work_tile.steps - 1;
    const auto depth =
        static_cast<int>(min(parameters.k - (std::int64_t{last} * kTile.depth), std::int64_t{kTile.depth}));
    LoaderA::copy_padded(a_, last, depth, first_stage);
    LoaderB::copy_padded(b_, last, depth, first_stage + kTile.offset_of_b());
    a_cursor_ = LoaderA::cursor(a_, work_tile.first_step);
    b_cursor_ = LoaderB::cursor(b_, work_tile.first_step);
    commit();
  }

  __device__ __forceinline__ void copy(std::uint32_t stage, int part) {
    LoaderA::copy(a_, a_cursor_, stage, part);
    LoaderB::copy(b_, b_cursor_, stage + kTile.offset_of_b(), part);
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

template <Tile kTile, class Engine, class Accumulators>
__device__ __forceinline__ void multiply_tile(const Parameters& parameters, const WorkTile& tile, Accumulators& acc) {
  // Where the tensor cores keep few bits, each step's result is promoted to fp32.
  constexpr bool kPromotes = kTile.math == Math::fp8 && gpu::kNarrowFp8Sums && kTile.can_promote();
  Producer<kTile, typename Engine::LoaderA, typename Engine::LoaderB> producer(
      parameters, tile, gpu::shared_address(gpu::dynamic_shared_memory()));
  Accumulators of_step;
  const auto multiply = [&](const typename Engine::Slice& slice, bool ends_step) __attribute__((always_inline)) {
    Engine::multiply(kPromotes ? of_step : acc, slice);
    if constexpr (kPromotes) {
      if (ends_step) acc.take(of_step);
    }
  };
  run_mainloop<kTile.stages, kTile.stage_bytes()>(producer, Engine{}, tile.steps, multiply);
}

template <Tile kTile, bool kOptionA, bool kOptionB>
using EngineFor = std::conditional_t<kTile.math == Math::fp32, FfmaEngine<kTile, kOptionA, kOptionB>,
                                     MmaEngine<kTile, kOptionA, kOptionB>>;

template <Tile kTile, class Accumulators>
__device__ __forceinline__ void multiply_in_given_formats(const Parameters& parameters, const WorkTile& work_tile,
                                                          Accumulators& acc) {
  if constexpr (kTile.math == Math::int8) {
    multiply_tile<kTile, EngineFor<kTile, false, false>>(parameters, work_tile, acc);
  } else {
    const auto option_of = [](const Source& source) {
      return kTile.math == Math::fp8 ? source.matrix.dtype == DType::e5m2 : source.across;
    };
    switch ((option_of(parameters.a) ? 2 : 0) + (option_of(parameters.b) ? 1 : 0)) {
      case 0:
        return multiply_tile<kTile, EngineFor<kTile, false, false>>(parameters, work_tile, acc);
      case 1:
        return multiply_tile<kTile, EngineFor<kTile, false, true>>(parameters, work_tile, acc);
      case 2:
        return multiply_tile<kTile, EngineFor<kTile, true, false>>(parameters, work_tile, acc);
      default:
        return multiply_tile<kTile, EngineFor<kTile, true, true>>(parameters, work_tile, acc);
    }
  }
}

template <Tile kTile>
__device__ __forceinline__ void compute_tile(const Parameters& parameters) {
  const WorkTile work_tile = parameters.schedule.work_tile(static_cast<int>(blockIdx.x), 0);
  std::conditional_t<kTile.math == Math::fp32, FfmaAccumulators<kTile>, MmaAccumulators<kTile>> acc;
  gpu::wait_for_previous_kernel();
  multiply_in_given_formats<kTile>(parameters, work_tile, acc);
  gpu::let_next_kernel_start();
  __syncthreads();
  // Found again, since holding it would cost the main loop registers.
  store_accumulators<kTile>(parameters, parameters.schedule.work_tile(gpu::fresh_block_index(), 0), acc);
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
