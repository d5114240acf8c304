// Writes the rows that a GEMM reads, rounding them to fp8 if need be. A block takes a token, or a row of hidden
// values.
#include "kernel/launch_order.cuh"
#include "kernel/reduce.cuh"
#include "kernel/vector_access.cuh"
#include "ops/moe/sorted/passes.h"
#include "runtime/cuda/launch.h"
#include "runtime/quick_math.h"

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

// The powers of two under which a row is rounded to e4m3. A change from one block to the next slows the GEMM, so a
// block keeps the scale of the one before it if its peak then lies in [1, 448). Every thread makes each call.
template <int kThreads>
class RowScales {
 public:
  // load(column) gives eight values from there.
  template <class Load>
  __device__ __forceinline__ void measure(int columns, Load load) {
    blocks_ = ceil_div(columns, kScaleBlock);
    const int lane = gpu::lane_index();
#pragma unroll 4
    for (auto column = static_cast<int>(8 * threadIdx.x); column - (8 * lane) < columns; column += 8 * kThreads) {
      float peak = 0;
      for (const float value : load(min(column, columns - 8))) peak = fmaxf(peak, fabsf(value));
#pragma unroll
      for (int apart = 1; apart < kScaleBlock / 8; apart *= 2)
        peak = fmaxf(peak, __shfl_xor_sync(gpu::kWholeWarp, peak, apart));
      if (column % kScaleBlock == 0 && column < columns) of_blocks()[column / kScaleBlock] = peak;
    }
    __syncthreads();
    float highest = 0;
    float lowest = INFINITY;
    for (int block = lane; block < blocks_; block += gpu::kWarpThreads) {
      const float peak = of_blocks()[block];
      highest = fmaxf(highest, peak);
      lowest = peak > 0 ? fminf(lowest, peak) : lowest;
    }
    last_ = fp8_scale_for(gpu::max_over_warp(highest));
    varies_ = __any_sync(gpu::kWholeWarp, lowest < last_) != 0;
    if (varies_) choose();
  }

  __device__ __forceinline__ float at(int column) const { return varies_ ? of_blocks()[column / kScaleBlock] : last_; }

  __device__ __forceinline__ void write(const Activations& to, int row) const {
    if (threadIdx.x == 0) {
      to.row_scales[row] = last_;
      to.changes[row] = changes_;
    }
    for (auto block = static_cast<int>(1 + threadIdx.x); changes_ != 0 && block < blocks_; block += kThreads)
      to.ratios[(std::int64_t{row} * blocks_) + block] = of_blocks()[block - 1] / of_blocks()[block];
  }

 private:
  // Their peaks, and then their scales.
  static __device__ __forceinline__ float* of_blocks() {
    __shared__ float values[kMaxWidth / kScaleBlock];
    return values;
  }

  __device__ __forceinline__ void choose() {
    __syncthreads();
    if (threadIdx.x == 0) {
      const float least = 0x1p-30F * last_;  // or the accumulators could overflow
      float scale = last_;
#pragma unroll 1
      for (int block = 0; block < blocks_; ++block) {
        const float peak = of_blocks()[block];
        if (peak > 0 && (peak < scale || peak >= 448 * scale))
          scale = fminf(fmaxf(8 * fp8_scale_for(peak), least), last_);
        changes_ |= block > 0 && scale != of_blocks()[block - 1] ? 1U << (block % 32) : 0;
        of_blocks()[block] = scale;
      }
    }
    if (__syncthreads_or(static_cast<int>(changes_ != 0)) != 0 && threadIdx.x != 0)
      changes_ = ~0U;  // only the first's count
    last_ = of_blocks()[blocks_ - 1];
  }

  int blocks_ = 0;
  float last_ = 1;
  bool varies_ = false;
  unsigned changes_ = 0;
};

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
  RowScales<kThreads> scales;
  if (rounds) scales.measure(columns, load);
  for (auto index = static_cast<int>(threadIdx.x); index < to.lines.row_vectors(); index += kThreads) {
    uint4 vector{};
    if (to.lines.fp8 && 16 * index < columns) {
      const float factor = quick_reciprocal(scales.at(16 * index));
      const uint2 low = to_fp8(load(16 * index), factor);
      const uint2 high = to_fp8(load((16 * index) + 8), factor);
      vector = {low.x, low.y, high.x, high.y};
    } else if (!to.lines.fp8 && 8 * index < columns) {
      const Eight values = load(8 * index);
      const float scale = scales.at(8 * index);
      const float factor = quick_reciprocal(scale);
      vector = __builtin_bit_cast(uint4, gpu::pack_vector<__nv_bfloat16>([&](int i) {
                                    return rounds ? scale * static_cast<float>(__nv_fp8_e4m3(values[i] * factor))
                                                  : values[i];
                                  }));
    }
#pragma unroll
    for (const int row : rows) {
      if (row >= 0) *reinterpret_cast<uint4*>(to.lines.vector(row, index)) = vector;
    }
  }
#pragma unroll
  for (const int row : rows) {
    if (row < 0) continue;
    if (rounds && to.lines.fp8) {
      scales.write(to, row);
    } else if (threadIdx.x == 0) {
      to.row_scales[row] = given_scale;
      if (to.lines.fp8) to.changes[row] = 0;
    }
  }
}

template <int kChoices>
__global__ void __launch_bounds__(kTokenThreads, kChoices > kUsualTopK ? 2 : 5)
    moe_gather(const __grid_constant__ Parameters parameters) {
  const Problem& problem = parameters.problem;
  const Grid& x = problem.x;
  const auto token = static_cast<int>(blockIdx.x);
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  const int lane = static_cast<int>(threadIdx.x % gpu::kWarpThreads);
  const int own_row = lane < problem.top_k ? parameters.sorting.row_of(problem, token, lane) : -1;
  int rows[kChoices];
#pragma unroll
  for (int choice = 0; choice < kChoices; ++choice) rows[choice] = __shfl_sync(gpu::kWholeWarp, own_row, choice);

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
  gpu::launch(problem.top_k > kUsualTopK ? moe_gather<kMaxTopK> : moe_gather<kUsualTopK>,
              {static_cast<unsigned>(problem.tokens), kTokenThreads}, context, {problem, sorting, to});
}

void narrow_hidden(const Problem& problem, const Sorting& sorting, const Lines& from, const Activations& to,
                   const Context& context) {
  gpu::launch(moe_narrow_hidden, {static_cast<unsigned>(from.rows), kHiddenThreads}, context,
              {problem, sorting, to, from});
}

}  // namespace ridgeline::ops::moe
