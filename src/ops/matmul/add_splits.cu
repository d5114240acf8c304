#include <algorithm>
#include <bit>

#include "kernel/early_work.cuh"
#include "kernel/launch_order.cuh"
#include "kernel/vector_access.cuh"
#include "kernel/warp.cuh"
#include "ops/matmul/add_splits.h"
#include "ops/matmul/epilogue.h"
#include "runtime/cuda/launch.h"
#include "runtime/divisor.h"

namespace ridgeline::ops::matmul {
namespace {

constexpr int kThreads = 128;
constexpr int kLoadsAtOnce = 8;

// Several lanes share each run of sums, as many as it takes for all of its parts to be in flight at once.
struct Parameters {
  Problem problem;
  const void* first;
  int runs;  // in a split
  int splits;
  int run_bits;  // of a lane's index; the others give its first split
  Divisor runs_per_row;
  Divisor rows;
  Divisor inner_batches;
  bool plain_epilogue;
};

template <class Sum>
struct Run {
  Sum sums[kSumsAtOnce];
};

// `at` is the first one's offset in the output.
template <class Sum>
__device__ __forceinline__ void finish(const Parameters& parameters, Batch batch, int row, int column, std::int64_t at,
                                       Sum (&sums)[kSumsAtOnce]) {
  const Problem& problem = parameters.problem;
  const auto store = [&]<class Element>(Element* out) {
#pragma unroll
    for (int i = 0; i < kSumsAtOnce; ++i) {
      if (column + i < problem.n) out[at + (i * problem.out.column_stride)] = static_cast<Element>(sums[i]);
    }
  };
  if constexpr (std::is_same_v<Sum, double>) {
#pragma unroll
    for (int i = 0; i < kSumsAtOnce; ++i) {
      if (column + i < problem.n) finish_element(problem, batch, row, column + i, sums[i]);
    }
  } else if constexpr (std::is_integral_v<Sum>) {
    if (problem.out.dtype == DType::int32) return store(static_cast<Sum*>(problem.out.data));
    float floats[kSumsAtOnce];
#pragma unroll
    for (int i = 0; i < kSumsAtOnce; ++i) floats[i] = float_of_sum(sums[i]);
    finish_run<kSumsAtOnce>(problem, batch, row, column, floats);
  } else if (parameters.plain_epilogue && problem.out.dtype == DType::bf16) {
    store(static_cast<__nv_bfloat16*>(problem.out.data));
  } else if (parameters.plain_epilogue && problem.out.dtype == DType::fp16) {
    store(static_cast<__half*>(problem.out.data));
  } else {
    finish_run<kSumsAtOnce>(problem, batch, row, column, sums);
  }
}

template <class Sum>
__global__ void __launch_bounds__(kThreads) matmul_add_splits(const __grid_constant__ Parameters parameters) {
  const Problem& problem = parameters.problem;
  gpu::preload_parameters(parameters);
  const int warp_runs = 1 << parameters.run_bits;
  const int sharers = gpu::kWarpThreads >> parameters.run_bits;
  const int first_split = gpu::lane_index() >> parameters.run_bits;
  const int warp = static_cast<int>((blockIdx.x * (kThreads / gpu::kWarpThreads)) + (threadIdx.x / gpu::kWarpThreads));
  const int run = (warp * warp_runs) + (gpu::lane_index() & (warp_runs - 1));
  const int splits = run < parameters.runs ? parameters.splits : 0;
  const auto [line, run_in_row] = parameters.runs_per_row.divide(run);
  const auto [matrix, row] = parameters.rows.divide(line);
  const auto [outer, inner] = parameters.inner_batches.divide(matrix);
  const int column = run_in_row * kSumsAtOnce;
  const Run<Sum>* part =
      static_cast<const Run<Sum>*>(parameters.first) + run + (std::int64_t{first_split} * parameters.runs);
  std::int64_t at = problem.out.offset({outer, inner}, row, column);
  gpu::compute_now(part, at);
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  Sum sums[kSumsAtOnce] = {};
#pragma unroll 1
  for (int split = first_split; split < splits; split += kLoadsAtOnce * sharers) {
    gpu::Vector parts[kLoadsAtOnce][sizeof(Run<Sum>) / sizeof(gpu::Vector)] = {};
#pragma unroll
    for (int i = 0; i < kLoadsAtOnce; ++i, part += std::int64_t{sharers} * parameters.runs) {
#pragma unroll
      for (unsigned j = 0; j < sizeof(Run<Sum>) / sizeof(gpu::Vector); ++j) {
        gpu::load_vector_if(split + (i * sharers) < splits, parts[i][j],
                            reinterpret_cast<const gpu::Vector*>(part) + j);
      }
    }
#pragma unroll
    for (int i = 0; i < kLoadsAtOnce * kSumsAtOnce; ++i) {
      sums[i % kSumsAtOnce] += reinterpret_cast<const Run<Sum>&>(parts[i / kSumsAtOnce]).sums[i % kSumsAtOnce];
    }
  }
  for (int apart = warp_runs; apart < gpu::kWarpThreads; apart *= 2) {
#pragma unroll
    for (Sum& sum : sums) sum += __shfl_xor_sync(~0U, sum, apart);
  }
  if (first_split > 0 || splits == 0) return;

  finish(parameters, {outer, inner}, row, column, at, sums);
}

auto instance_for(DType dtype) {
  if (dtype == DType::int32) return &matmul_add_splits<std::uint32_t>;
  return dtype == DType::fp64 ? &matmul_add_splits<double> : &matmul_add_splits<float>;
}

}  // namespace

void add_splits(const Problem& problem, const Matrix& first, int splits, const Context& context) {
  const auto runs = static_cast<int>(split_stride(problem) / kSumsAtOnce);
  const unsigned sharers =
      std::bit_ceil(static_cast<unsigned>(std::min(ceil_div(splits, kLoadsAtOnce), gpu::kWarpThreads)));
  const Parameters parameters{.problem = problem,
                              .first = first.data,
                              .runs = runs,
                              .splits = splits,
                              .run_bits = std::countr_zero(gpu::kWarpThreads / sharers),
                              .runs_per_row = Divisor(static_cast<int>(ceil_div(problem.n, kSumsAtOnce))),
                              .rows = Divisor(static_cast<int>(problem.m)),
                              .inner_batches = Divisor(static_cast<int>(problem.batch.inner)),
                              .plain_epilogue = problem.epilogue.is_empty()};
  gpu::launch(instance_for(first.dtype), {static_cast<unsigned>(ceil_div(runs, kThreads / sharers)), kThreads}, context,
              parameters);
}

}  // namespace ridgeline::ops::matmul
