#include "kernel/launch_order.cuh"
#include "kernel/warp.cuh"
#include "ops/matmul/grouped/spans.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/launch.h"
#include "runtime/elements.h"

namespace ridgeline::ops::matmul::grouped {
namespace {

constexpr int kThreads = 256;

struct Parameters {
  Problem problem;
  Spans spans;
};

template <class Visit>
__device__ __forceinline__ void for_own_groups(const Problem& problem, Visit visit) {
  for (auto group = static_cast<int>(threadIdx.x); group < problem.groups(); group += kThreads)
    visit(Span{group, problem.end_of(group - 1), problem.end_of(group)});
}

// The order of groups with equally long spans is left to chance, since no sum depends on it.
__device__ __forceinline__ int list_spans(const Problem& problem, const Spans& spans) {
  if (problem.along_k) {
    for_own_groups(problem, [&](Span group) { spans.list[group.group] = group; });
    return problem.groups();
  }
  __shared__ int counts[kUnitsOfATile + 1];  // by length
  __shared__ int listed[kUnitsOfATile + 1];
  if (threadIdx.x <= kUnitsOfATile) counts[threadIdx.x] = listed[threadIdx.x] = 0;
  __syncthreads();
  for_own_groups(problem, [&](Span group) {
    const EvenSpans even(group, spans.tile_rows);
    atomicAdd(&counts[even.most_units()], even.count());
  });
  __syncthreads();
  const auto longer_than = [&](int units) {
    int count = 0;
    for (int i = units + 1; i <= kUnitsOfATile; ++i) count += counts[i];
    return count;
  };
  for_own_groups(problem, [&](Span group) {
    const EvenSpans even(group, spans.tile_rows);
    const int first = longer_than(even.most_units()) + atomicAdd(&listed[even.most_units()], even.count());
    for (int i = 0; i < even.count(); ++i) spans.list[first + i] = even[i];
  });
  return longer_than(0);
}

// A warp to a row, of all the groups' outputs.
__device__ __forceinline__ void fill_from(const Problem& problem, std::int64_t first_row, float value) {
  constexpr int kWarps = kThreads / gpu::kWarpThreads;
  const matmul::Problem& whole = problem.whole;
  const std::int64_t rows = whole.m * (problem.along_k ? problem.groups() : 1);
  for (std::int64_t row = first_row + (blockIdx.x * kWarps) + gpu::warp_index(); row < rows;
       row += gridDim.x * kWarps) {
    const std::int64_t start = whole.out.offset({row / whole.m, 0}, row % whole.m, 0);
    for (std::int64_t column = gpu::lane_index(); column < whole.n; column += gpu::kWarpThreads)
      store_float(whole.out.data, whole.out.dtype, start + (column * whole.out.column_stride), value);
  }
}

// Each block checks all the offsets, so none waits for another.
__global__ void __launch_bounds__(kThreads, 1) grouped_list_spans(const __grid_constant__ Parameters parameters) {
  const Problem& problem = parameters.problem;
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  bool valid = true;
  for (auto group = static_cast<int>(threadIdx.x); group < problem.groups(); group += kThreads)
    valid &= problem.is_valid(group);
  valid = __syncthreads_and(static_cast<int>(valid)) != 0;
  if (blockIdx.x == 0) {
    const int count = valid ? list_spans(problem, parameters.spans) : 0;
    if (threadIdx.x == 0) *parameters.spans.count = count;
  }
  if (valid && !problem.clears_spare_rows()) return;
  fill_from(problem, valid ? problem.end_of(problem.groups() - 1) : 0, valid ? 0 : NAN);
}

}  // namespace

ListedSpans::ListedSpans(const Problem& problem, int tile_rows, const Context& context)
    : spans_{nullptr, nullptr, problem.along_k ? 0 : tile_rows},
      scratch_(context, {{spans_.list, problem.along_k ? problem.groups() : room_for(problem, tile_rows).m / tile_rows},
                         {spans_.count, 1}}) {
  const auto blocks = static_cast<unsigned>(2 * gpu::supported_facts_of(context).sm_count);
  gpu::launch(grouped_list_spans, {blocks, kThreads}, context, Parameters{problem, spans_});
}

}  // namespace ridgeline::ops::matmul::grouped
