#include <cub/block/block_scan.cuh>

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

__device__ __forceinline__ int list_spans(const Problem& problem, const Spans& spans) {
  using Scan = cub::BlockScan<int, kThreads>;
  __shared__ Scan::TempStorage storage;
  int listed = 0;
  for (int first = 0; first < problem.groups(); first += kThreads) {
    const int group = first + static_cast<int>(threadIdx.x);
    Span span{group, 0, 0};
    int count = 0;
    if (group < problem.groups()) {
      span = {group, problem.end_of(group - 1), problem.end_of(group)};
      count = problem.along_k ? 1 : ceil_div(span.end - span.begin, spans.tile_rows);
    }
    int before = 0;
    int total = 0;
    Scan(storage).ExclusiveSum(count, before, total);
    for (int i = 0; i < count; ++i, span.begin += spans.tile_rows) spans.list[listed + before + i] = span;
    listed += total;
    __syncthreads();
  }
  return listed;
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
