// Products with a short k, whose time is that of writing the result. A store that covers only part of a sector takes
// far longer, so each warp shifts its columns until they start on one, however its rows lie.
#include "ops/matmul/shallow/kernel.h"

#include <algorithm>

#include "kernel/arch/sm80/mma.cuh"
#include "kernel/arch/sm80/shared_access.cuh"
#include "kernel/launch_order.cuh"
#include "kernel/shared_memory.cuh"
#include "kernel/warp.cuh"
#include "ops/matmul/shallow/staged.cuh"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::matmul::shallow {
namespace {

struct Parameters {
  Source a;
  Source b;
  Matrix out;
  int k;
  int columns;
  Divisor column_tiles;
  Divisor row_tiles;
  Divisor inner_batches;
  bool prefetches;
};

// The first or the last `count` elements of a vector, in at most three aligned stores.
__device__ __forceinline__ void store_part(std::uint16_t* target, const gpu::Vector& v, int count, bool is_head) {
  const auto word = [&](int at) {
    return (at & 4) != 0 ? ((at & 2) != 0 ? v[3] : v[2]) : ((at & 2) != 0 ? v[1] : v[0]);
  };
  const int four = is_head ? 0 : 4;
  const int two = is_head ? count & 4 : 6 - (count & 4);
  const int one = is_head ? count - 1 : 8 - count;
  if ((count & 4) != 0) *reinterpret_cast<uint2*>(target + four) = {word(four), word(four + 2)};
  if ((count & 2) != 0) *reinterpret_cast<std::uint32_t*>(target + two) = word(two);
  if ((count & 1) != 0) target[one] = static_cast<std::uint16_t>(word(one) >> (16 * (one & 1)));
}

// Where a thread's first 8 results go. The others lie kTileRows below, and in the next groups of columns.
struct Corner {
  std::uint16_t* target;
  int row;
  int column;
  int shift;  // of its warp's columns, to the left
};

template <class T, int kSteps>
__device__ __forceinline__ void multiply(const Parameters& parameters, Corner corner, int columns) {
  using A = Staged<kSteps, true>;
  using B = Staged<kSteps, false>;
  const int lane = gpu::lane_index();
  const std::uint32_t shared = gpu::shared_address(gpu::dynamic_shared_memory());
  std::uint32_t a[kSteps][4];
#pragma unroll
  for (int step = 0; step < kSteps; ++step)
    gpu::load_four_matrices(a[step], shared + A::offset(gpu::warp_index() + (lane % 16 * 8), (2 * step) + (lane / 16)));

  // The four patches of a group take its pairs of columns in turn, which leaves each thread 8 in a row.
  const int line = kSectorElements - corner.shift + (lane % 8 / 2 * 8) + (lane / 16 * 2) + (lane % 2);
  std::uint32_t b_at[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) b_at[half] = shared + A::kBytes + B::offset(line + (4 * half), lane / 8 % 2);

#pragma unroll 1
  for (; columns > 0; columns -= kGroupColumns, corner.column += kGroupColumns, corner.target += kGroupColumns) {
    float acc[4][4] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        std::uint32_t b[4];
        gpu::load_four_matrices(b, b_at[half] + B::offset(0, 2 * step));
        gpu::mma_16x8x16<T>(acc[2 * half], a[step], {b[0], b[1]});
        gpu::mma_16x8x16<T>(acc[(2 * half) + 1], a[step], {b[2], b[3]});
      }
      b_at[half] += B::offset(kGroupColumns, 0);
    }
    const int count = min(parameters.b.extent - corner.column, 8) + min(corner.column, 0);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const gpu::Vector v = gpu::pack_vector<T>([&](int i) { return acc[i / 2][(2 * half) + (i % 2)]; });
      const bool exists = corner.row + (half * kTileRows) < parameters.a.extent;
      std::uint16_t* const target = corner.target + (half * kTileRows * parameters.out.row_stride);
      gpu::store_vector_if(exists && count == 8, target, v);
      if (exists && count > 0 && count < 8) store_part(target, v, count, corner.column >= 0);
    }
  }
}

template <int kSteps, int kBlocks = blocks_per_sm(kSteps)>
__global__ void __launch_bounds__(kThreads, kBlocks) matmul_shallow(const __grid_constant__ Parameters parameters) {
  gpu::preload_parameters(parameters);
  const auto [line, column_tile] = parameters.column_tiles.divide(static_cast<int>(blockIdx.x));
  const auto [matrix, row_tile] = parameters.row_tiles.divide(line);
  const auto [outer, inner] = parameters.inner_batches.divide(matrix);
  const Batch batch{outer, inner};
  const int first_row = first_row_of(row_tile);
  const int first_column = column_tile * parameters.columns;

  const int warp_row = first_row + gpu::warp_index();
  const int row = warp_row + (gpu::lane_index() / 4 * kSectorElements);
  auto* const start =
      static_cast<std::uint16_t*>(parameters.out.data) + parameters.out.offset(batch, row, first_column);
  const auto shift = static_cast<int>(reinterpret_cast<std::uintptr_t>(start) / 2 % kSectorElements);
  const int column = (gpu::lane_index() % 4 * 8) - shift;
  const Corner corner{start + column, row, first_column + column, shift};

  Staged<kSteps, true> a(parameters.a, batch, first_row, parameters.k);
  Staged<kSteps, false> b(parameters.b, batch, first_column - kSectorElements, parameters.k);
  if (parameters.prefetches) {
    a.prefetch();
    b.prefetch();
  }
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  a.load();
  b.load();
  a.store(gpu::dynamic_shared_memory());
  b.store(gpu::dynamic_shared_memory() + Staged<kSteps, true>::kBytes);
  __syncthreads();

  if (warp_row >= parameters.a.extent) return;
  const int columns = min(parameters.columns, parameters.b.extent + shift - first_column);
  if (parameters.out.dtype == DType::bf16) {
    multiply<__nv_bfloat16, kSteps>(parameters, corner, columns);
  } else {
    multiply<__half, kSteps>(parameters, corner, columns);
  }
}

template <int kSteps = 1>
void launch(const Parameters& parameters, unsigned blocks, const Context& context) {
  if constexpr (kSteps < kMaxSteps) {
    if (parameters.k > kSteps * kStepDepth) return launch<kSteps + 1>(parameters, blocks, context);
  }
  gpu::launch(matmul_shallow<kSteps>, {blocks, kThreads, Staged<kSteps, true>::kBytes + Staged<kSteps, false>::kBytes},
              context, parameters);
}

}  // namespace

void run_plan(const Problem& problem, const Plan& plan, const Context& context) {
  const Shape shape = shape_of(problem);
  const auto source = [&](const Matrix& matrix, std::int64_t extent, int lines, bool in_vectors) {
    return Source{matrix, static_cast<int>(extent), lines, matrix.column_stride == 1 && problem.k > 8, in_vectors};
  };
  launch({.a = source(problem.a, problem.m, kTileRows, shape.a_in_vectors),
          .b = source(problem.b.transposed(), problem.n, plan.columns + kSectorElements, shape.b_in_vectors),
          .out = problem.out,
          .k = static_cast<int>(problem.k),
          .columns = plan.columns,
          .column_tiles = Divisor(plan.column_tiles),
          .row_tiles = Divisor(static_cast<int>(row_tiles_of(problem.m))),
          .inner_batches = Divisor(static_cast<int>(problem.batch.inner)),
          .prefetches = plan.prefetches},
         static_cast<unsigned>(plan.blocks), context);
}

}  // namespace ridgeline::ops::matmul::shallow
