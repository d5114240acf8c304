// The last resort, for any layout and any extent. It uses no tensor cores.
#include "kernel/launch_order.cuh"
#include "ops/matmul/epilogue.h"
#include "ops/matmul/kernels.h"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::matmul {
namespace {

constexpr int kSide = 64;
constexpr int kDepth = 32;
constexpr int kThreadsASide = 16;
constexpr int kThreads = kThreadsASide * kThreadsASide;
constexpr int kPerThread = kSide / kThreadsASide;
constexpr int kSums = kPerThread * kPerThread;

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
        inside ? static_cast<Sum>(static_cast<const Element*>(matrix.data)[matrix.offset(batch, row + i, k + j)]) : 0;
  }
}

template <class Sum, class A, class B = A>
__global__ void __launch_bounds__(kThreads, 1) matmul_scalar(const __grid_constant__ Problem problem) {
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
  const std::int64_t across = ceil_div(problem.n, kSide);
  const std::int64_t tiles = ceil_div(problem.m, kSide) * across;
  for (std::int64_t index = blockIdx.x; index < problem.batch.count() * tiles; index += gridDim.x) {
    const Batch batch = problem.batch.at(index / tiles);
    const std::int64_t row = index % tiles / across * kSide;
    const std::int64_t column = index % across * kSide;
    Sum acc[kSums] = {};
    for (std::int64_t k = 0; k < problem.k; k += kDepth) {
      load_slab<A>(a, problem.a, batch, row, problem.m, k, problem.k);
      load_slab<B>(b, problem.b.transposed(), batch, column, problem.n, k, problem.k);
      __syncthreads();
      Sum parts[kSums] = {};  // summing in two levels keeps long sums accurate
#pragma unroll 8
      for (int step = 0; step < kDepth; ++step) {
#pragma unroll
        for (int i = 0; i < kSums; ++i) parts[i] += a[step][row_of(i)] * b[step][column_of(i)];
      }
#pragma unroll
      for (int i = 0; i < kSums; ++i) acc[i] += parts[i];
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      if (row + row_of(i) < problem.m && column + column_of(i) < problem.n)
        finish_element(problem, batch, row + row_of(i), column + column_of(i), acc[i]);
    }
  }
}

template <class A>
auto fp8_instance(DType b) {
  return b == DType::e4m3 ? &matmul_scalar<float, A, __nv_fp8_e4m3> : &matmul_scalar<float, A, __nv_fp8_e5m2>;
}

auto instance_for(DType a, DType b) {
  if (is_fp8(a)) return a == DType::e4m3 ? fp8_instance<__nv_fp8_e4m3>(b) : fp8_instance<__nv_fp8_e5m2>(b);
  if (is_half(a)) return a == DType::fp16 ? &matmul_scalar<float, __half> : &matmul_scalar<float, __nv_bfloat16>;
  if (a == DType::int8) return &matmul_scalar<std::uint32_t, std::int8_t>;
  return a == DType::fp64 ? &matmul_scalar<double, double> : &matmul_scalar<float, float>;
}

}  // namespace

void run_sm80_scalar(const Problem& problem, const Call& call) {
  const std::int64_t tiles = problem.batch.count() * ceil_div(problem.m, kSide) * ceil_div(problem.n, kSide);
  gpu::launch(instance_for(problem.a.dtype, problem.b.dtype),
              {static_cast<unsigned>(std::min<std::int64_t>(tiles, 1 << 24)), kThreads}, call.context, problem);
}

}  // namespace ridgeline::ops::matmul
