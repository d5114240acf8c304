// Writes the rows that a GEMM reads, rounding them to fp8 if need be. A block takes a token, or a row of hidden
// values.
#include "kernel/launch_order.cuh"
#include "kernel/reduce.cuh"
#include "kernel/vector_access.cuh"
#include "ops/moe/sorted/passes.h"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::moe {
namespace {

constexpr int kTokenThreads = 256;
constexpr int kHiddenThreads = 128;  // more rows at a time keep more of their loads in flight
using Eight = std::array<float, 8>;

struct Parameters {
  Problem problem;
  Sorting sorting;
  Activations to;
  Lines from = {};
};

__device__ __forceinline__ Eight eight_bf16(const void* address) {
  const auto words = __builtin_bit_cast(gpu::Vector, *static_cast<const uint4*>(address));
  Eight values;
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i] = gpu::unpack<__nv_bfloat16>(words[i / 2], i % 2);
  return values;
}

// Every thread calls this. load(column) gives eight values from there.
template <int kThreads, class Load>
__device__ __forceinline__ float fp8_scale_of(int columns, Load load) {
  __shared__ float peaks[kThreads / gpu::kWarpThreads];
  float peak = 0;
#pragma unroll 4
  for (auto column = static_cast<int>(8 * threadIdx.x); column < columns; column += 8 * kThreads) {
    for (const float value : load(column)) peak = fmaxf(peak, fabsf(value));
  }
  peak = gpu::max_over_warp(peak);
  if (threadIdx.x % gpu::kWarpThreads == 0) peaks[threadIdx.x / gpu::kWarpThreads] = peak;
  __syncthreads();
  for (const float other : peaks) peak = fmaxf(peak, other);
  return fp8_scale_for(peak);
}

__device__ __forceinline__ uint2 to_fp8(const Eight& values, float factor) {
  const auto four = [&](int i) {
    return __nv_fp8x4_e4m3(
               float4{values[i] * factor, values[i + 1] * factor, values[i + 2] * factor, values[i + 3] * factor})
        .__x;
  };
  return {four(0), four(4)};
}

// The end of the last line gets zeros. Rows that are -1 are passed over.
template <int kThreads, int kRows, class Load>
__device__ __forceinline__ void write_rows(const Activations& to, const int (&rows)[kRows], int columns, bool rounds,
                                           float given_scale, Load load) {
  const float scale = rounds ? fp8_scale_of<kThreads>(columns, load) : given_scale;
  const float factor = rounds ? 1 / scale : 1;
  for (auto index = static_cast<int>(threadIdx.x); index < to.lines.row_vectors(); index += kThreads) {
    uint4 vector{};
    if (to.lines.fp8 && 16 * index < columns) {
      const uint2 low = to_fp8(load(16 * index), factor);
      const uint2 high = to_fp8(load((16 * index) + 8), factor);
      vector = {low.x, low.y, high.x, high.y};
    } else if (!to.lines.fp8 && 8 * index < columns) {
      const Eight values = load(8 * index);
      vector = __builtin_bit_cast(uint4, gpu::pack_vector<__nv_bfloat16>([&](int i) {
                                    return rounds ? static_cast<float>(__nv_fp8_e4m3(values[i] * factor)) : values[i];
                                  }));
    }
#pragma unroll
    for (const int row : rows) {
      if (row >= 0) *reinterpret_cast<uint4*>(to.lines.vector(row, index)) = vector;
    }
  }
#pragma unroll
  for (const int row : rows) {
    if (row >= 0 && threadIdx.x == 0) to.row_scales[row] = scale;
  }
}

__global__ void __launch_bounds__(kTokenThreads) moe_gather(const __grid_constant__ Parameters parameters) {
  const Problem& problem = parameters.problem;
  const Grid& x = problem.x;
  const auto token = static_cast<int>(blockIdx.x);
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  const int lane = static_cast<int>(threadIdx.x % gpu::kWarpThreads);
  const int own_row = lane < problem.top_k ? parameters.sorting.row_of(problem, token, lane) : -1;
  int rows[kMaxTopK];
#pragma unroll
  for (int choice = 0; choice < kMaxTopK; ++choice) rows[choice] = __shfl_sync(gpu::kWholeWarp, own_row, choice);

  const auto write = [&](auto load) {
    write_rows<kTokenThreads>(parameters.to, rows, problem.width(), problem.rounds_tokens(),
                              problem.scale_x.at(token, 0, 1), load);
  };
  if (x.dtype == DType::bf16 && x.is_aligned()) {
    write([&](int column) { return eight_bf16(&x.element<__nv_bfloat16>(token, 0) + column); });
  } else {
    write([&](int column) {
      Eight values;
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = x.at(token, column + i);
      return values;
    });
  }
}

// Rows go in their order in memory, so that neighbouring blocks read neighbouring lines. An expert's padding holds
// anything, and nothing comes of it.
__global__ void __launch_bounds__(kHiddenThreads) moe_narrow_hidden(const __grid_constant__ Parameters parameters) {
  const int rows[] = {static_cast<int>(blockIdx.x)};
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  if (rows[0] >= parameters.sorting.totals->rows) return;
  write_rows<kHiddenThreads>(parameters.to, rows, parameters.problem.hidden(), /*rounds=*/true, 1,
                             [&](int column) { return eight_bf16(parameters.from.vector(rows[0], column / 8)); });
}

}  // namespace

void gather_tokens(const Problem& problem, const Sorting& sorting, const Activations& to, const Context& context) {
  gpu::launch(moe_gather, {static_cast<unsigned>(problem.tokens), kTokenThreads}, context, {problem, sorting, to});
}

void narrow_hidden(const Problem& problem, const Sorting& sorting, const Lines& from, const Activations& to,
                   const Context& context) {
  gpu::launch(moe_narrow_hidden, {static_cast<unsigned>(from.rows), kHiddenThreads}, context,
              {problem, sorting, to, from});
}

}  // namespace ridgeline::ops::moe
