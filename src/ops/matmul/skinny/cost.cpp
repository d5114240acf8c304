#include "ops/matmul/skinny/cost.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/matmul/limits.h"

namespace ridgeline::ops::matmul::skinny {
namespace {

// Of one operand, for one stage.
struct Copies {
  double lines;
  double bytes;   // in whole sectors
  double passes;  // of a thread
};

Copies copies_of(const Lines& source, const Staging& staging, int rows, int depth) {
  int lines = source.along_k ? rows : depth;
  int length = source.element_bytes * (source.along_k ? depth : rows);
  if (staging.merged) length += (std::exchange(lines, 1) - 1) * staging.pitch;
  const bool whole_sectors = source.aligned && source.stride % 32 == 0;
  const int chunks = ceil_div(length + (source.aligned ? 0 : kChunkBytes - 1), kChunkBytes);
  return {1.0 * lines, 1.0 * lines * (whole_sectors ? round_up(length, 32) : length + (source.aligned ? 16 : 30)),
          1.0 * ceil_div(chunks, staging.across.value()) * (1 + ceil_div(lines, staging.down))};
}

}  // namespace

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks) {
  const WarpTile& warp = kWarpTiles[plan.warp_tile];
  const bool scalar = shape.a.element_bytes != 2;
  const auto rows = static_cast<int>(std::min<std::int64_t>(shape.m, plan.rows));
  const auto columns = static_cast<int>(std::min<std::int64_t>(shape.n, plan.columns));
  const auto depth = static_cast<int>(std::min<std::int64_t>(shape.k, plan.stage_depth));
  const double stages = 1.0 * plan.split_depth / plan.stage_depth;
  const Copies a = copies_of(shape.a, plan.a, rows, depth);
  const Copies b = copies_of(shape.b, plan.b, columns, depth);

  // For one warp and one step.
  const int scalar_rows = rows == 1 ? 1 : rows <= 4 ? 4 : 8;
  const double reads = (warp.columns / 2.0) + (scalar ? 4.0 * scalar_rows : warp.rows / 2.0);
  const double multiplies = scalar ? 16.0 * scalar_rows : 0;
  const double step = (clocks.read * reads) + (clocks.multiply * multiplies);

  const double warp_steps = stages * ceil_div(plan.stage_depth / kStepDepth, plan.k_warps);
  const double stores = ceil_div(rows * plan.columns, kThreads);
  const double latency = clocks.block_latency + (std::ceil(stages) * clocks.stage_latency) +
                         ((std::ceil(stages / kStages) - 1) * clocks.round_trip) +
                         (stages * (a.passes + b.passes) * clocks.copy_latency) +
                         (warp_steps * (clocks.step_latency + (clocks.read_latency * (reads + (multiplies / 4))))) +
                         (stores * (plan.k_warps > 1 ? clocks.summed_store_latency : clocks.store_latency));

  const double steps =
      1.0 * plan.split_depth / kStepDepth * ceil_div(rows, warp.rows) * ceil_div(columns, warp.columns);
  const double work = clocks.block + (steps * step) +
                      (stages * (clocks.stage + ((a.bytes + b.bytes) * clocks.copied_byte) +
                                 ((a.lines + b.lines) * clocks.copied_line))) +
                      (rows * (clocks.output_line + (columns * (clocks.output + (plan.k_warps * clocks.share)))));

  const int resident = std::clamp(device.shared_bytes_per_sm / (plan.shared_bytes + 1024), 1,
                                  blocks_per_sm(warp, shape.a.element_bytes));
  const int blocks = ceil_div(plan.blocks, device.sm_count);  // of the busiest SM
  const auto extent = [&](std::int64_t x, std::int64_t y) {
    return static_cast<double>(x * y) * static_cast<double>(shape.batches);
  };
  const double bytes = shape.a.element_bytes * (extent(shape.m + shape.n, shape.k) + extent(shape.m, shape.n));

  const double busy = std::min(1.0 * plan.blocks / device.sm_count, 1.0);
  const double splits =
      clocks.split + (plan.splits * (clocks.split_part + (clocks.split_sum * extent(shape.m, shape.n))));
  return clocks.start + (busy * clocks.start_of_full_chip) + (plan.splits > 1 ? splits : 0) +
         slowest_of(ceil_div(blocks, resident) * latency, blocks * work,
                    bytes * clocks.dram_second / device.memory_rate);
}

}  // namespace ridgeline::ops::matmul::skinny
