// Tensor-core products of any layout, read element by element straight into registers. Made for small problems, whose
// time is latency: a block's warps split k, so that nearly all loads are in flight at once.
#include "kernel/arch/sm80/mma.cuh"
#include "kernel/launch_order.cuh"
#include "ops/matmul/epilogue.h"
#include "ops/matmul/kernels.h"
#include "ops/matmul/tile_grid.cuh"
#include "runtime/cuda/launch.h"
#include "runtime/elements.h"

namespace ridgeline::ops::matmul {
namespace {

constexpr int kSide = 16;  // of a tile, and of a step along k
constexpr int kWarps = 8;
constexpr int kStepsAtOnce = 2;
using Grid = TileGrid<kSide, kSide>;

// A thread's view of a, or of b transposed: two rows, 8 apart, at every fourth k. mma.sync puts k in another order,
// which does not matter since both operands agree.
template <class Element>
class Rows {
 public:
  using Bits = std::conditional_t<sizeof(Element) == 1, std::uint8_t, std::uint16_t>;
  using Values = Bits[2][4];

  // Rows past the end repeat the last, and are never stored.
  __device__ __forceinline__ Rows(const Matrix& matrix, Batch batch, std::int64_t row, std::int64_t rows)
      : stride_(matrix.column_stride) {
    for (int i = 0; i < 2; ++i) {
      rows_[i] = static_cast<const Bits*>(matrix.data) + matrix.offset(batch, min(row + (8 * i), rows - 1), 0);
    }
  }

  __device__ __forceinline__ void load(Values& values, std::int64_t k, int left) const {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
#pragma unroll
      for (int i = 0; i < 2; ++i) values[i][j] = 4 * j < left ? rows_[i][(k + (4 * j)) * stride_] : 0;
    }
  }

  // Two values as one register of 16-bit floats. fp16 holds every fp8 value exactly.
  static __device__ __forceinline__ std::uint32_t pair(const Values& values, int row, int half) {
    const std::uint32_t bits = values[row][2 * half] | (values[row][(2 * half) + 1] << (8 * sizeof(Bits)));
    if constexpr (sizeof(Bits) == 2) return bits;
    constexpr auto kFormat = std::is_same_v<Element, __nv_fp8_e4m3> ? __NV_E4M3 : __NV_E5M2;
    const __half2_raw wide = __nv_cvt_fp8x2_to_halfraw2(static_cast<std::uint16_t>(bits), kFormat);
    return wide.x | (static_cast<std::uint32_t>(wide.y) << 16);
  }

 private:
  const Bits* rows_[2];
  std::int64_t stride_;
};

template <class A, class B>
__device__ __forceinline__ void multiply_share(const Rows<A>& a, const Rows<B>& b, std::int64_t first_k,
                                               std::int64_t depth, float (&sums)[2][4]) {
  constexpr int kStride = kWarps * kSide;
  using Wide = std::conditional_t<std::is_same_v<A, __nv_bfloat16>, __nv_bfloat16, __half>;
  const int offset = static_cast<int>(threadIdx.x % 4);
  for (std::int64_t k = first_k; k < depth; k += kStepsAtOnce * kStride) {
    const int left = static_cast<int>(min(depth - k, std::int64_t{kStepsAtOnce * kStride})) - offset;
    typename Rows<A>::Values a_values[kStepsAtOnce];
    typename Rows<B>::Values b_values[kStepsAtOnce];
#pragma unroll
    for (int step = 0; step < kStepsAtOnce; ++step) {
      a.load(a_values[step], k + offset + (step * kStride), left - (step * kStride));
      b.load(b_values[step], k + offset + (step * kStride), left - (step * kStride));
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float part[4] = {};  // tensor cores truncate, so long sums are kept outside them
#pragma unroll
      for (int step = 0; step < kStepsAtOnce; ++step) {
        const auto& x = a_values[step];
        const auto& y = b_values[step];
        gpu::mma_16x8x16<Wide>(part, {a.pair(x, 0, 0), a.pair(x, 1, 0), a.pair(x, 0, 1), a.pair(x, 1, 1)},
                               {b.pair(y, half, 0), b.pair(y, half, 1)});
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[half][i] += part[i];
    }
  }
}

template <class A, class B>
__global__ void __launch_bounds__(32 * kWarps) matmul_direct(const __grid_constant__ Problem problem) {
  __shared__ float shares[kWarps][kSide * kSide];
  const int lane = static_cast<int>(threadIdx.x % 32);
  const int warp = static_cast<int>(threadIdx.x / 32);
  gpu::preload_parameters(problem);
  Grid::for_each(
      problem.batch.count(), problem.m, problem.n, [&](std::int64_t index, std::int64_t row, std::int64_t column) {
        const Batch batch = problem.batch.at(index);
        const Rows<A> a(problem.a, batch, row + (lane / 4), problem.m);
        const Rows<B> b(problem.b.transposed(), batch, column + (lane / 4), problem.n);
        gpu::wait_for_previous_kernel();  // this late, so that the address arithmetic overlaps that kernel
        gpu::let_next_kernel_start();

        float sums[2][4] = {};
        multiply_share(a, b, warp * kSide, problem.k, sums);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          shares[warp][(((lane / 4) + (8 * (i / 2 % 2))) * kSide) + (8 * (i / 4)) + (2 * (lane % 4)) + (i % 2)] =
              sums[i / 4][i % 4];
        }
        __syncthreads();
        float sum = 0;
#pragma unroll
        for (const auto& share : shares) sum += share[threadIdx.x];
        row += threadIdx.x / kSide;
        column += threadIdx.x % kSide;
        if (row < problem.m && column < problem.n) finish_element(problem, batch, row, column, sum);
        __syncthreads();
      });
}

template <class A>
auto fp8_instance(DType b) {
  return b == DType::e4m3 ? matmul_direct<A, __nv_fp8_e4m3> : matmul_direct<A, __nv_fp8_e5m2>;
}

auto instance_for(DType a, DType b) {
  if (a == DType::fp16) return &matmul_direct<__half, __half>;
  if (a == DType::bf16) return &matmul_direct<__nv_bfloat16, __nv_bfloat16>;
  return a == DType::e4m3 ? fp8_instance<__nv_fp8_e4m3>(b) : fp8_instance<__nv_fp8_e5m2>(b);
}

}  // namespace

void run_sm80_direct(const Problem& problem, const Call& call) {
  static_assert(32 * kWarps == kSide * kSide, "each thread finishes one element");
  gpu::launch(instance_for(problem.a.dtype, problem.b.dtype),
              {Grid::covering(problem.batch.count(), problem.m, problem.n), 32 * kWarps}, call.context, problem);
}

}  // namespace ridgeline::ops::matmul
