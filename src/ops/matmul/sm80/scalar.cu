// IEEE fp32 and fp64, and exact int8 products of any layout, without tensor cores.
#include "kernel/launch_order.cuh"
#include "ops/matmul/epilogue.h"
#include "ops/matmul/kernels.h"
#include "ops/matmul/tile_grid.cuh"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::matmul {
namespace {

constexpr int kSide = 64;
constexpr int kDepth = 32;
constexpr int kThreadsASide = 16;
constexpr int kThreads = kThreadsASide * kThreadsASide;
constexpr int kPerThread = kSide / kThreadsASide;
constexpr int kSums = kPerThread * kPerThread;
using Grid = TileGrid<kSide, kSide>;

template <class Sum>
using Slab = Sum[kDepth][kSide + 1];  // the spare word spreads a column over the banks

// Loads part of a, or of b transposed, with zeros past its ends.
template <class Element, class Sum>
__device__ __forceinline__ void load_slab(Slab<Sum>& slab, const Matrix& matrix, Batch batch, std::int64_t row,
                                          std::int64_t rows, std::int64_t k, std::int64_t depth) {
  const bool k_major = matrix.column_stride == 1;
#pragma unroll
  for (int index = 0; index < kSide * kDepth; index += kThreads) {
    const int at = index + static_cast<int>(threadIdx.x);
    const int i = k_major ? at / kDepth : at % kSide;
    const int j = k_major ? at % kDepth : at / kSide;
    const bool inside = row + i < rows && k + j < depth;
    slab[j][i] =
        static_cast<Sum>(inside ? static_cast<const Element*>(matrix.data)[matrix.offset(batch, row + i, k + j)] : 0);
  }
}

template <class Element, class Sum>
__global__ void __launch_bounds__(kThreads) matmul_scalar(const __grid_constant__ Problem problem) {
  __shared__ Slab<Sum> a;
  __shared__ Slab<Sum> b;
  const auto row_of = [](int i) {
    return (static_cast<int>(threadIdx.x) / kThreadsASide) + (i / kPerThread * kThreadsASide);
  };
  const auto column_of = [](int i) {
    return (static_cast<int>(threadIdx.x) % kThreadsASide) + (i % kPerThread * kThreadsASide);
  };
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  Grid::for_each(problem.batch.count(), problem.m, problem.n,
                 [&](std::int64_t index, std::int64_t row, std::int64_t column) {
                   const Batch batch = problem.batch.at(index);
                   Sum sums[kSums] = {};
                   for (std::int64_t k = 0; k < problem.k; k += kDepth) {
                     load_slab<Element>(a, problem.a, batch, row, problem.m, k, problem.k);
                     load_slab<Element>(b, problem.b.transposed(), batch, column, problem.n, k, problem.k);
                     __syncthreads();
                     Sum parts[kSums] = {};  // summing in two levels keeps long sums accurate
#pragma unroll 8
                     for (int step = 0; step < kDepth; ++step) {
#pragma unroll
                       for (int i = 0; i < kSums; ++i) parts[i] += a[step][row_of(i)] * b[step][column_of(i)];
                     }
#pragma unroll
                     for (int i = 0; i < kSums; ++i) sums[i] += parts[i];
                     __syncthreads();
                   }
#pragma unroll
                   for (int i = 0; i < kSums; ++i) {
                     if (row + row_of(i) < problem.m && column + column_of(i) < problem.n) {
                       finish_element(problem, batch, row + row_of(i), column + column_of(i), sums[i]);
                     }
                   }
                 });
}

auto instance_for(DType dtype) {
  if (dtype == DType::int8) return &matmul_scalar<std::int8_t, std::uint32_t>;
  return dtype == DType::fp64 ? &matmul_scalar<double, double> : &matmul_scalar<float, float>;
}

}  // namespace

void run_sm80_scalar(const Problem& problem, const Call& call) {
  gpu::launch(instance_for(problem.a.dtype), {Grid::covering(problem.batch.count(), problem.m, problem.n), kThreads},
              call.context, problem);
}

}  // namespace ridgeline::ops::matmul
