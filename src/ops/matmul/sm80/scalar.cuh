// One tile of a product of any layout and any extent, without tensor cores.
#pragma once

#include "ops/matmul/epilogue.h"

namespace ridgeline::ops::matmul::scalar {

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
  constexpr int kLoads = sizeof(Sum) == 8 ? 2 : kSide * kDepth / kThreads;  // more of fp64 would spill
#pragma unroll kLoads
  for (int index = 0; index < kSide * kDepth; index += kThreads) {
    const int at = index + static_cast<int>(threadIdx.x);
    const int i = k_major ? at / kDepth : at % kSide;
    const int j = k_major ? at % kDepth : at / kSide;
    const bool inside = row + i < rows && k + j < depth;
    slab[j][i] =
        inside ? static_cast<Sum>(static_cast<const Element*>(matrix.data)[matrix.offset(batch, row + i, k + j)]) : 0;
  }
}

template <class Sum, class A, class B>
__device__ __forceinline__ void compute_tile(const Problem& problem, Batch batch, std::int64_t row,
                                             std::int64_t column) {
  __shared__ Slab<Sum> a;
  __shared__ Slab<Sum> b;
  const auto row_of = [](int i) {
    return (static_cast<int>(threadIdx.x) / kThreadsASide) + (i / kPerThread * kThreadsASide);
  };
  const auto column_of = [](int i) {
    return (static_cast<int>(threadIdx.x) % kThreadsASide) + (i % kPerThread * kThreadsASide);
  };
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

}  // namespace ridgeline::ops::matmul::scalar
