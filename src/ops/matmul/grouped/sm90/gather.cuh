// An operand whose rows are tokens, in an order that an index gives. TMA cannot gather, so three of the producer's
// warps copy its lines with cp.async, and the first loads the other operand as usual.
#pragma once

#include <array>
#include <utility>

#include "kernel/arch/sm80/shared_access.cuh"
#include "kernel/reduce.cuh"
#include "ops/matmul/grouped/sm90/launch.h"
#include "ops/matmul/sm90/block.cuh"

namespace ridgeline::ops::matmul::grouped {

constexpr int kGatherWarps = 3;

template <sm90::Tile kTile>
__device__ __forceinline__ void init_for_gathering(const sm90::Parameters& parameters, int warp) {
  if (warp >= parameters.stages) return;
  sm90::bookkeeping<kTile>(parameters)
      .stages[warp]
      .init(1 + (kGatherWarps * gpu::kWarpThreads), kTile.consumers * gpu::kWarpgroupWarps * parameters.neighbours);
}

// A stage has kBoxes lines, side by side in memory, of each of kTokens tokens. One instruction copies a line of each of
// four tokens, and the warps take turns at such quads.
template <sm90::Tile kTile, int kTokens, int kBoxes>
class Gatherer {
 public:
  __device__ __forceinline__ Gatherer(const sm90::Parameters& parameters, const Gather& gather, int operand, int warp)
      : parameters_(parameters),
        gather_(gather),
        pipeline_(sm90::bookkeeping<kTile>(parameters).stages, parameters.stages),
        warp_(warp) {
    const int line = (4 * warp) + (gpu::lane_index() / 8);
    target_ = gpu::shared_address(gpu::dynamic_shared_memory()) + parameters.operands[operand].stage_offset +
              (line * sm90::kLineBytes) + (16 * ((gpu::lane_index() ^ line) % 8));
  }

  // Along m a work tile has the same tokens in each step, and its inner batch is where they end.
  template <class Scheduler>
  __device__ __forceinline__ void run_along_m(Scheduler& scheduler) {
    run(scheduler, [&](const WorkTile& tile, bool /*is_last*/) {
      const Tokens tokens = look_up(tile.row, 0, tile.inner_batch);
#pragma unroll 1
      for (int step = 0; step < tile.steps; ++step) fill(tokens, step * sm90::kBoxSide, tile.inner_batch - tile.row);
    });
  }

  // Along k the steps are as within() gives them, and those that come before the group hold zeros.
  template <class Scheduler>
  __device__ __forceinline__ void run_along_k(Scheduler& scheduler, int WorkTile::* start) {
    run(scheduler, [&](const WorkTile& tile, bool /*is_last*/) {
      const int first = tile.inner_batch + tile.first_step;
      const int end = first + (tile.steps * kTokens);
      Tokens next = look_up(first, tile.inner_batch, end);
#pragma unroll 1
      for (int row = first; row < end; row += kTokens) {
        fill(std::exchange(next, look_up(row + kTokens, tile.inner_batch, end)), tile.*start, kTokens);
      }
    });
  }

 private:
  static constexpr int kQuads = ceil_div(kTokens / 4, kGatherWarps);  // of a warp, at most
  using Tokens = std::array<int, ceil_div(kQuads, 8)>;

  template <class Scheduler, class Visit>
  __device__ __forceinline__ void run(Scheduler& scheduler, Visit visit) {
    scheduler.for_each(visit, pipeline_);
    pipeline_.wait_until_drained();
  }

  __device__ __forceinline__ int first_of(int quad) const { return 4 * (warp_ + (quad * kGatherWarps)); }

  // Each lane holds the tokens of some of its warp's lines, or -1.
  __device__ __forceinline__ Tokens look_up(int first, int begin, int end) const {
    Tokens tokens;
#pragma unroll
    for (int i = 0; i < ceil_div(kQuads, 8); ++i) {
      const int row = first + first_of((8 * i) + (gpu::lane_index() / 4)) + (gpu::lane_index() % 4);
      tokens[i] = row >= begin && row < end ? gather_.tokens[row * gather_.token_stride] : -1;
    }
    return tokens;
  }

  // Lines past the first `count` tokens' are left as they are, since their accumulators are never stored.
  __device__ __forceinline__ void fill(const Tokens& tokens, int first_column, int count) {
    const int column = first_column + (8 * (gpu::lane_index() % 8));
    const std::byte* const source = gather_.data + (2 * std::int64_t{column});
    const std::uint32_t target = target_ + (pipeline_.slot() * parameters_.stage_bytes);
    const int room = min(count, kTokens) - first_of(0);
    gpu::Barrier& full = pipeline_.wait_empty();
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const int line = 4 * kGatherWarps * quad;
      if ((quad % 4 == 0 || quad == kQuads - 1) && line >= room) break;
      const int token = __shfl_sync(gpu::kWholeWarp, tokens[quad / 8], (4 * (quad % 8)) + (gpu::lane_index() / 8));
      const std::byte* const row = source + (std::int64_t{token} * gather_.pitch);
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        gpu::copy_vector_async((target ^ (16 * (line % 8))) + ((line + (box * kTokens)) * sm90::kLineBytes),
                               row + (box * sm90::kLineBytes),
                               token >= 0 && column + (box * sm90::kBoxSide) < gather_.columns);
      }
    }
    full.arrive_after_copies();
    pipeline_.advance();
  }

  const sm90::Parameters& parameters_;
  const Gather& gather_;
  gpu::PipelineWriter pipeline_;
  int warp_;
  std::uint32_t target_;
};

}  // namespace ridgeline::ops::matmul::grouped
