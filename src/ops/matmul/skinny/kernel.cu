// Products that are small, or thin in any direction, read in place at any alignment. Their time is latency or memory,
// so a block asks for as much of k at once as it can hold, and its warps share k between them.
#include "ops/matmul/skinny/kernel.h"

#include <bit>
#include <utility>

#include "kernel/arch/sm80/shared_access.cuh"
#include "kernel/launch_order.cuh"
#include "ops/matmul/epilogue.h"
#include "ops/matmul/passes.h"
#include "ops/matmul/skinny/accumulators.cuh"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::matmul::skinny {
namespace {

// A thread finishes part of one column of the tile, from the warps' shares of its accumulators.
template <class Sum>
class Finisher {
 public:
  __device__ __forceinline__ Finisher(const Parameters& parameters, const WorkTile& work_tile)
      : parameters_(parameters),
        work_tile_(work_tile),
        row_(static_cast<int>(threadIdx.x) >> parameters.column_bits),
        column_(static_cast<int>(threadIdx.x) & ((1 << parameters.column_bits) - 1)),
        first_((work_tile.split * parameters.split_stride) +
               parameters.problem.out.offset(work_tile.batch, work_tile.row + row_, work_tile.column + column_)) {
    gpu::compute_now(first_);
  }

  __device__ __forceinline__ void finish(const Sum* shares) const {
    const Problem& problem = parameters_.problem;
    if (column_ >= work_tile_.columns) return;
    if (parameters_.stores_sums) return store_as<Sum>(shares);
    if constexpr (std::is_same_v<Sum, float>) {
      if (parameters_.plain_epilogue) {
        return problem.out.dtype == DType::bf16 ? store_as<__nv_bfloat16>(shares) : store_as<__half>(shares);
      }
    }
    for_each_sum<1>(shares, [&](int row, std::int64_t /*at*/, Sum sum) {
      finish_element(problem, work_tile_.batch, work_tile_.row + row, work_tile_.column + column_, sum);
    });
  }

 private:
  template <int kUnroll, class Use>
  __device__ __forceinline__ void for_each_sum(const Sum* shares, Use use) const {
    const int pitch = share_pitch(1 << parameters_.column_bits);
    const int row_step = kThreads >> parameters_.column_bits;
    const std::int64_t step = row_step * parameters_.problem.out.row_stride;
    std::int64_t at = first_;
    shares += (row_ * pitch) + column_;
    if (kUnroll > 1 && parameters_.k_warps == 1) {
#pragma unroll kUnroll
      for (int row = row_; row < work_tile_.rows; row += row_step, at += step, shares += row_step * pitch)
        use(row, at, *shares);
      return;
    }
#pragma unroll 1
    for (int row = row_; row < work_tile_.rows; row += row_step, at += step, shares += row_step * pitch) {
      Sum sum = 0;
#pragma unroll
      for (int i = 0; i < kWarps; ++i) sum += i < parameters_.k_warps ? shares[i * parameters_.rows * pitch] : 0;
      use(row, at, sum);
    }
  }

  template <class Element>
  __device__ __forceinline__ void store_as(const Sum* shares) const {
    auto* const out = static_cast<Element*>(parameters_.problem.out.data);
    for_each_sum<4>(shares, [&](int /*row*/, std::int64_t at, Sum sum) { out[at] = static_cast<Element>(sum); });
  }

  const Parameters& parameters_;
  const WorkTile& work_tile_;
  int row_;
  int column_;
  std::int64_t first_;
};

template <class Accumulators>
__global__ void __launch_bounds__(kThreads, Accumulators::kBlocksPerSm)
    matmul_skinny(const __grid_constant__ Parameters parameters) {
  using Sum = typename Accumulators::Sum;
  gpu::preload_parameters(parameters);
  const WorkTile work_tile(parameters);
  const int warp = gpu::warp_index();
  const int warp_column = Accumulators::kColumns * (warp & ((1 << parameters.warp_column_bits) - 1));
  const int warp_row =
      Accumulators::kRows * ((warp >> parameters.warp_column_bits) & ((1 << parameters.warp_row_bits) - 1));
  const int k_warp = warp >> (parameters.warp_column_bits + parameters.warp_row_bits);
  const bool multiplies = k_warp < parameters.k_warps && warp_row < work_tile.rows && warp_column < work_tile.columns;
  typename Accumulators::A a(parameters.a, work_tile, work_tile.row, work_tile.rows,
                             warp_row + Accumulators::first_row());
  typename Accumulators::B b(parameters.b, work_tile, work_tile.column, work_tile.columns,
                             warp_column + (gpu::lane_index() / 4));
  a.prefetch(min(work_tile.depth, parameters.stage_depth));
  b.prefetch(min(work_tile.depth, parameters.stage_depth));
  const Finisher<Sum> finisher(parameters, work_tile);
  const int pitch = share_pitch(1 << parameters.column_bits);
  int share = multiplies ? (((k_warp * parameters.rows) + warp_row) * pitch) + warp_column : -1;
  gpu::compute_now(share);
  const auto stage = [&](int index) { return (index & (kStages - 1)) * parameters.stage_bytes; };
  gpu::wait_for_previous_kernel();  // this late, so that the address arithmetic overlaps that kernel
  gpu::let_next_kernel_start();

  Accumulators acc;
  int copied = 0;
  int uncopied = work_tile.depth;
#pragma unroll 1
  for (int index = 0, left = work_tile.depth; left > 0; ++index, left -= parameters.stage_depth) {
    if (index > 0 && uncopied > 0) __syncthreads();  // the next copy replaces the stage that was last read
#pragma unroll 1
    for (; copied < index + kStages; ++copied, uncopied -= parameters.stage_depth) {
      if (uncopied > 0) {
        a.copy_next(stage(copied), min(uncopied, parameters.stage_depth));
        b.copy_next(stage(copied), min(uncopied, parameters.stage_depth));
      }
      gpu::commit_copies();
    }
    gpu::wait_for_copies<kStages - 1>();
    __syncthreads();
    const int depth = share >= 0 ? min(left, parameters.stage_depth) : 0;
    acc.add(parameters.problem, a, b, {stage(index), k_warp * kStepDepth, parameters.k_warps * kStepDepth, depth},
            work_tile.rows - warp_row);
  }

  auto* const shares = reinterpret_cast<Sum*>(gpu::dynamic_shared_memory());
  __syncthreads();
  if (share >= 0) acc.store(shares + share, pitch);
  __syncthreads();
  finisher.finish(shares);
}

auto instance_of(DType dtype, std::size_t warp_tile) {
  if (dtype == DType::fp64) return &matmul_skinny<ScalarAccumulators<std::uint64_t, double>>;
  if (dtype == DType::fp32) return &matmul_skinny<ScalarAccumulators<std::uint32_t, float>>;
  if (dtype == DType::int8) return &matmul_skinny<ScalarAccumulators<std::uint8_t, std::uint32_t>>;
  if (is_fp8(dtype)) return &matmul_skinny<ScalarAccumulators<std::uint8_t, float>>;
  return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::array{
        &matmul_skinny<TensorAccumulators<kWarpTiles[kIndex].rows, kWarpTiles[kIndex].columns>>...}[warp_tile];
  }(std::make_index_sequence<kWarpTiles.size()>{});
}

Source source_of(const Matrix& matrix, const Lines& lines, const Staging& staging, int offset, int depth) {
  return {.matrix = matrix,
          .lines = lines,
          .staging = staging,
          .offset = offset,
          .row_step = lines.along_k ? staging.pitch : lines.element_bytes,
          .depth_step = lines.along_k ? lines.element_bytes : staging.pitch,
          .stage_stride = matrix.column_stride * depth * lines.element_bytes};
}

void launch_skinny(const Problem& problem, const Plan& plan, const Context& context) {
  const Shape shape = shape_of(problem).value();
  const WarpTile& warp = kWarpTiles[plan.warp_tile];
  const auto bits = [](int power) { return std::countr_zero(static_cast<unsigned>(power)); };
  const Parameters parameters{.a = source_of(problem.a, shape.a, plan.a, 0, plan.stage_depth),
                              .b = source_of(problem.b.transposed(), shape.b, plan.b, plan.a.bytes, plan.stage_depth),
                              .problem = problem,
                              .split_stride = split_stride(problem),
                              .column_tiles = Divisor(static_cast<int>(ceil_div(problem.n, plan.columns))),
                              .row_tiles = Divisor(static_cast<int>(ceil_div(problem.m, plan.rows))),
                              .splits = Divisor(plan.splits),
                              .inner_batches = Divisor(static_cast<int>(problem.batch.inner)),
                              .rows = plan.rows,
                              .column_bits = bits(plan.columns),
                              .warp_row_bits = bits(plan.rows / warp.rows),
                              .warp_column_bits = bits(plan.columns / warp.columns),
                              .k_warps = plan.k_warps,
                              .split_depth = plan.split_depth,
                              .stage_depth = plan.stage_depth,
                              .stage_bytes = plan.a.bytes + plan.b.bytes,
                              .plain_epilogue = problem.epilogue.is_empty(),
                              .stores_sums = problem.epilogue.is_empty() && problem.out.dtype == sum_dtype(problem)};
  gpu::launch(instance_of(problem.a.dtype, plan.warp_tile),
              {static_cast<unsigned>(plan.blocks), kThreads, plan.shared_bytes}, context, parameters);
}

}  // namespace

void run_plan(const Problem& problem, const Plan& plan, const Context& context) {
  run_passes(problem, Backend::sm80, /*copied_bytes=*/0, plan.splits, context,
             [&](const Problem& product) { launch_skinny(product, plan, context); });
}

}  // namespace ridgeline::ops::matmul::skinny
