// Adds up each token's weighted rows, in the order of its choices. A thread takes eight columns.
#include "kernel/launch_order.cuh"
#include "kernel/reduce.cuh"
#include "kernel/vector_access.cuh"
#include "ops/moe/sorted/passes.h"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::moe {
namespace {

constexpr int kThreads = 256;
constexpr int kColumns = 8;

struct Parameters {
  Problem problem;
  Sorting sorting;
  const __nv_bfloat16* outputs;
};

__device__ __forceinline__ void store(const Grid& out, int token, int column, const float (&sums)[kColumns]) {
  if (out.dtype == DType::bf16 && out.is_aligned()) {
    gpu::store_vector_if(true, &out.element<__nv_bfloat16>(token, column),
                         gpu::pack_vector<__nv_bfloat16>([&](int i) { return sums[i]; }));
    return;
  }
#pragma unroll
  for (int i = 0; i < kColumns; ++i) out.store(token, column + i, sums[i]);
}

template <int kChoices>
__global__ void __launch_bounds__(kThreads) moe_combine(const __grid_constant__ Parameters parameters) {
  const auto& [problem, sorting, outputs] = parameters;
  const auto token = static_cast<int>(blockIdx.x);
  const auto column = static_cast<int>(((blockIdx.y * kThreads) + threadIdx.x) * kColumns);
  const auto lane = static_cast<int>(threadIdx.x % gpu::kWarpThreads);
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  const int own_row = lane < problem.top_k ? sorting.row_of(problem, token, lane) : -1;
  const float own_weight = own_row >= 0 ? problem.weights.at(token, lane, 1) : 0;

  gpu::Vector values[kChoices] = {};
#pragma unroll
  for (int choice = 0; choice < kChoices; ++choice) {
    const std::int64_t row = __shfl_sync(gpu::kWholeWarp, own_row, choice);
    gpu::load_vector_if(row >= 0 && column < problem.width(), values[choice],
                        outputs + (row * problem.width()) + column);
  }
  float sums[kColumns] = {};
  if (problem.residual.data != nullptr && column < problem.width()) {
    gpu::Vector residual{};
    gpu::load_vector_if(true, residual, &problem.residual.element<__nv_bfloat16>(token, column));
#pragma unroll
    for (int i = 0; i < kColumns; ++i) sums[i] = gpu::unpack<__nv_bfloat16>(residual[i / 2], i % 2);
  }
#pragma unroll
  for (int choice = 0; choice < kChoices; ++choice) {
    if (choice >= problem.top_k) break;
    const float weight = __shfl_sync(gpu::kWholeWarp, own_weight, choice);
#pragma unroll
    for (int i = 0; i < kColumns; ++i) sums[i] += weight * gpu::unpack<__nv_bfloat16>(values[choice][i / 2], i % 2);
  }
  if (column < problem.width()) store(problem.out, token, column, sums);
}

}  // namespace

void combine(const Problem& problem, const Sorting& sorting, const std::byte* outputs, const Context& context) {
  const dim3 grid(problem.tokens, ceil_div(problem.width(), kThreads * kColumns));
  gpu::launch(problem.top_k > kUsualTopK ? moe_combine<kMaxTopK> : moe_combine<kUsualTopK>, {grid, kThreads}, context,
              {problem, sorting, reinterpret_cast<const __nv_bfloat16*>(outputs)});
}

}  // namespace ridgeline::ops::moe
