// Finds a split's share of the schedule from the lengths.
#pragma once

#include <utility>

#include "ops/attention/decode/gathered_tile.cuh"
#include "ops/attention/decode/plan.h"
#include "ops/attention/decode/schedule.h"

namespace ridgeline::ops::attention::decode {

__device__ __forceinline__ int sum_of_earlier_lanes(int value) {
  int sum = value;
#pragma unroll
  for (unsigned offset = 1; offset < gpu::kWarpThreads; offset *= 2) {
    const int earlier = __shfl_up_sync(gpu::kWholeWarp, sum, offset);
    if (threadIdx.x >= offset) sum += earlier;
  }
  return sum - value;
}

// Calls take(split, length, tiles) for each sequence in the split's share. Every warp works the schedule out for
// itself, 32 sequences at a time, which is quicker than a kernel to do it for them.
template <class Take>
__device__ __forceinline__ void for_each_sequence(const Problem& problem, const Plan& plan, int tile_keys, int split,
                                                  Take take) {
  const int lane = own_lane();
  const auto tiles_of = [&](int length) { return TileRange::covering(problem.keys_read(length), tile_keys); };
  int own_cost = 0;
#pragma unroll 4
  for (int sequence = lane; sequence < problem.batch(); sequence += gpu::kWarpThreads) {
    own_cost += tiles_of(problem.length_of(sequence)).cost_in(plan.granule);
  }
  const Shares shares(__reduce_add_sync(gpu::kWholeWarp, own_cost), plan.splits, plan.least_share);

  int passed = 0;
  for (int first = 0; first < problem.batch() && passed < shares.end(split); first += gpu::kWarpThreads) {
    const bool exists = first + lane < problem.batch();
    const int own_length = exists ? problem.length_of(first + lane) : 0;
    const int cost = exists ? tiles_of(own_length).cost_in(plan.granule) : 0;
    const int before = std::exchange(passed, passed + __reduce_add_sync(gpu::kWholeWarp, cost));
    if (passed <= shares.begin(split)) continue;

    const int own_start = before + sum_of_earlier_lanes(cost);
    const bool wanted = exists && shares.range(first + lane, own_start, tiles_of(own_length)).includes(split);
    for (unsigned lanes = __ballot_sync(gpu::kWholeWarp, wanted); lanes != 0; lanes &= lanes - 1) {
      const int owner = __ffs(static_cast<int>(lanes)) - 1;
      const int length = __shfl_sync(gpu::kWholeWarp, own_length, owner);
      const int start = __shfl_sync(gpu::kWholeWarp, own_start, owner);
      take(shares.range(first + owner, start, tiles_of(length)), length,
           shares.tiles_of(split, start, tiles_of(length)));
    }
  }
}

}  // namespace ridgeline::ops::attention::decode
