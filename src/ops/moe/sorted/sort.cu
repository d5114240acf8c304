// Sorts the slots by expert, and lists the tiles. One block does it, so that its counters need no clearing.
#include <cub/block/block_scan.cuh>

#include "kernel/launch_order.cuh"
#include "ops/moe/sorted/passes.h"
#include "runtime/cuda/launch.h"
#include "runtime/divisor.h"

namespace ridgeline::ops::moe {
namespace {

constexpr int kThreads = 1024;
constexpr int kBatch = 8;  // of a thread's loads
static_assert(kThreads >= kMaxExperts);

struct Parameters {
  Problem problem;
  Sorting sorting;
  int tile_rows;
  Divisor top_k;
};

__global__ void __launch_bounds__(kThreads) moe_sort(const __grid_constant__ Parameters parameters) {
  using Scan = cub::BlockScan<int2, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  __shared__ int counts[kThreads];
  __shared__ int widest;
  const auto& [problem, sorting, tile_rows, top_k] = parameters;
  const auto thread = static_cast<int>(threadIdx.x);
  counts[thread] = 0;
  if (thread == 0) widest = 0;
  __syncthreads();
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  // Neighbouring threads take neighbouring slots, since one SM's port sets the pace.
  const int slots = problem.tokens * problem.top_k;
  for (int first = thread; first < slots; first += kBatch * kThreads) {
    int experts[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const auto [token, choice] = top_k.divide(first + (i * kThreads));
      experts[i] = token < problem.tokens ? problem.expert_of(token, choice) : -1;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (experts[i] >= 0) sorting.ranks[first + (i * kThreads)] = atomicAdd(&counts[experts[i]], 1);
    }
  }
  __syncthreads();

  const GroupTiles tiles(counts[thread], tile_rows);
  atomicMax(&widest, tiles.tile_rows());
  __syncthreads();
  int2 earlier{};  // rows and tiles
  Scan(scan).ExclusiveScan(int2{round_up(counts[thread], kSwizzleRows), tiles.count()}, earlier, int2{},
                           [](int2 x, int2 y) { return int2{x.x + y.x, x.y + y.y}; });
  if (thread < problem.w1.experts) sorting.starts[thread] = earlier.x;
  if (thread == kThreads - 1)
    *sorting.totals = {earlier.y + tiles.count(), widest, earlier.x + round_up(counts[thread], kSwizzleRows), {}};
  tiles.list(sorting.bands, thread, earlier.x, earlier.y);
}

}  // namespace

void sort_slots(const Problem& problem, const Sorting& sorting, int tile_rows, const Context& context) {
  gpu::launch(moe_sort, {1, kThreads}, context, {problem, sorting, tile_rows, Divisor(problem.top_k)});
}

}  // namespace ridgeline::ops::moe
