// Sorts the slots by expert, and lists the tiles. One block does it, so that its counters need no clearing.
#include <cub/block/block_scan.cuh>

#include "kernel/launch_order.cuh"
#include "ops/moe/sorted/passes.h"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::moe {
namespace {

constexpr int kThreads = 1024;
static_assert(kThreads >= kMaxExperts);

struct Parameters {
  Problem problem;
  Sorting sorting;
  int tile_rows;
};

__global__ void __launch_bounds__(kThreads) moe_sort(const __grid_constant__ Parameters parameters) {
  using Scan = cub::BlockScan<int2, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  __shared__ int counts[kThreads];
  __shared__ int widest;
  const auto& [problem, sorting, tile_rows] = parameters;
  const auto thread = static_cast<int>(threadIdx.x);
  counts[thread] = 0;
  if (thread == 0) widest = 0;
  __syncthreads();
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();

  for (int token = thread; token < problem.tokens; token += kThreads) {
    int experts[kMaxTopK];
#pragma unroll
    for (int choice = 0; choice < kMaxTopK; ++choice)
      experts[choice] = choice < problem.top_k ? problem.expert_of(token, choice) : -1;
#pragma unroll
    for (int choice = 0; choice < kMaxTopK; ++choice) {
      if (experts[choice] >= 0)
        sorting.ranks[(token * problem.top_k) + choice] = atomicAdd(&counts[experts[choice]], 1);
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
    *sorting.totals = {earlier.y + tiles.count(), widest, earlier.x + round_up(counts[thread], kSwizzleRows), {0, 0}};
  tiles.list(sorting.bands, thread, earlier.x, earlier.y);
}

}  // namespace

void sort_slots(const Problem& problem, const Sorting& sorting, int tile_rows, const Context& context) {
  gpu::launch(moe_sort, {1, kThreads}, context, {problem, sorting, tile_rows});
}

}  // namespace ridgeline::ops::moe
