// Merges the partial results of split sequences. Block b follows up the split kernel's member b, with a few warps a
// slot.
#include "kernel/launch_order.cuh"
#include "kernel/vector_access.cuh"
#include "ops/attention/decode/results.cuh"
#include "ops/attention/decode/split_share.cuh"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::attention::decode {
namespace {

constexpr int kMostSlotWarps = 8;
constexpr int kColumns = Part::kColumns;

// Merges every `step`-th split's part, from `first` on. They are loaded in batches, since latency is the whole cost.
__device__ __forceinline__ Part gather(const Parameters& parameters, const SplitRange& range, int member, int row,
                                       int column, int first, int step) {
  constexpr int kBatch = 5;
  Part merged;
  for (int split = range.first_split + first; range.includes(split); split += kBatch * step) {
    Part parts[kBatch + 1];
    parts[kBatch] = merged;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (!range.includes(split + (i * step))) continue;
      const int at = parameters.partial_row(range.slot_of(split + (i * step)), member, row);
      parts[i] = {parameters.weights[at], *reinterpret_cast<const gpu::Sums<kColumns>*>(
                                              parameters.sums + (at * parameters.problem.v_dim) + column)};
    }
    merged = Part::of_all(parts);
  }
  return merged;
}

struct MergeParameters : Parameters {
  int tile_keys;
};

template <class Element>
__global__ void __launch_bounds__(2 * kMostSlotWarps * gpu::kWarpThreads, 1)
    decode_merge(const __grid_constant__ MergeParameters parameters) {
  const Problem& problem = parameters.problem;
  const int split = static_cast<int>(blockIdx.x) / parameters.plan.split_warps;
  const int member = static_cast<int>(blockIdx.x) % parameters.plan.split_warps;
  const auto thread = static_cast<int>((threadIdx.z * gpu::kWarpThreads) + threadIdx.x);  // of the slot
  const auto threads = static_cast<int>(blockDim.z * gpu::kWarpThreads);
  const QueryRows rows(parameters, member);
  gpu::preload_parameters(parameters);
  gpu::let_next_kernel_start();

  // The lengths need no wait: the split kernel let this one start only after its own.
  SplitRange range{};
  for_each_sequence(problem, parameters.plan, parameters.tile_keys, split, [&](const SplitRange& one, int, TileRange) {
    if (one.splits > 1 && one.slot_of(split) == (2 * split) + static_cast<int>(threadIdx.y)) range = one;
  });
  if (range.splits == 0) return gpu::wait_for_previous_kernel();  // the next kernel waits only for this one
  const int row_vectors = problem.v_dim / kColumns;
  const MergeShare share(range, split, rows.count() * row_vectors, threads);
  const int lane = thread % share.lanes;
  for (int first = share.begin; first < share.end; first += threads / share.lanes) {
    const int vector = first + (thread / share.lanes);
    const int row = vector / row_vectors;
    const int column = vector % row_vectors * kColumns;
    const QueryRows::Query query = rows[row];
    gpu::wait_for_previous_kernel();
    const gpu::ExpSum sink = vector < share.end ? sink_of(problem, query.head) : gpu::ExpSum::none();
    const Part own = vector < share.end ? gather(parameters, range, member, row, column, lane, share.lanes) : Part{};
    const Part all = own.over_lanes(share.lanes);
    if (vector < share.end && lane == 0) all.write<Element>(problem, range.sequence, query, column, sink);
  }
  gpu::wait_for_previous_kernel();  // in case the share was empty
}

}  // namespace

void merge_splits(const Parameters& parameters, int tile_keys, const Context& context) {
  const auto kernel = parameters.problem.q.dtype == DType::fp16 ? decode_merge<__half> : decode_merge<__nv_bfloat16>;
  // A thread's vectors each wait for memory in turn. With two splits to a sequence, this gives it about two.
  const int vectors = parameters.plan.rows * parameters.problem.v_dim / kColumns;
  const auto slot_warps = static_cast<unsigned>(std::min(ceil_div(vectors, 4 * gpu::kWarpThreads), kMostSlotWarps));
  gpu::launch(kernel, {static_cast<unsigned>(parameters.plan.warps()), {gpu::kWarpThreads, 2, slot_warps}}, context,
              {parameters, tile_keys});
}

}  // namespace ridgeline::ops::attention::decode
