#include "ops/matmul/shallow/cost.h"

#include <algorithm>

#include "ops/matmul/limits.h"

namespace ridgeline::ops::matmul::shallow {

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks) {
  const auto steps = static_cast<int>(ceil_div(shape.k, kStepDepth));
  const double rows = std::min<double>(kTileRows, static_cast<double>(shape.m) / 2);
  const auto columns = static_cast<int>(std::min<std::int64_t>(plan.columns, shape.n + shape.largest_shift));
  const auto step = [&](bool in_vectors) { return in_vectors ? clocks.vector_step : clocks.element_step; };
  const double edges = shape.largest_shift > 0 ? std::max(2.0 / plan.column_tiles, 0.5) : 0;
  const double work = clocks.block + (steps * (step(shape.a_in_vectors) + step(shape.b_in_vectors))) +
                      (rows * ((columns * clocks.output) + (edges * clocks.edge)));
  const double latency = (steps * clocks.step_latency) + (ceil_div(columns, kGroupColumns) * clocks.group_latency);
  const int blocks = ceil_div(plan.blocks, device.sm_count);  // of the busiest SM
  const double bytes = 2.0 * static_cast<double>(shape.batches) *
                       static_cast<double>((shape.m * shape.n) + ((shape.m + shape.n) * shape.k));
  return clocks.start + (plan.prefetches ? 0 : clocks.crowded_start) +
         slowest_of(ceil_div(blocks, blocks_per_sm(steps)) * latency, blocks * work,
                    bytes * clocks.dram_second / device.memory_rate);
}

}  // namespace ridgeline::ops::matmul::shallow
