#include "ops/linear/sm90/plan.h"

#include <algorithm>
#include <limits>

#include "ops/matmul/sm90/cost.h"

namespace ridgeline::ops::linear::sm90 {
namespace {

double clocks_of(const Shape& shape, const Plan& plan, std::int64_t work, const DeviceFacts& device) {
  const Tile& tile = kTiles[plan.tile];
  const double area = tile.rows * tile.columns;
  const auto steps = static_cast<double>(ceil_div(shape.steps, plan.splits));
  const auto waves = static_cast<double>(ceil_div(work, plan.clusters));
  const double loop = waves * ((steps * tile.step_clocks) + 300 + (0.08 * area));
  const auto bytes = static_cast<double>((shape.m + shape.n) * shape.steps * kLineBytes);
  const double reading = matmul::sm90::reading_clocks(bytes, plan.clusters * plan.blocks, device);
  const double adding = plan.splits > 1 ? 2500 + (0.005 * static_cast<double>(plan.splits * shape.m * shape.n)) : 0;
  return matmul::slower_of(loop, reading) + (0.06 * area) + adding;
}

}  // namespace

Plan plan_for(const Shape& shape, const DeviceFacts& device) {
  constexpr int kFewestSteps = 8;  // of a split
  Plan best;
  double least = std::numeric_limits<double>::infinity();
  for (std::size_t index = 0; index < kTiles.size(); ++index) {
    const Tile& tile = kTiles[index];
    const std::int64_t across = ceil_div(shape.n, tile.columns);
    // On short runs L2 merges the reads by itself, and a pair starts later.
    const bool is_long = shape.m > tile.rows && ceil_div(shape.m, tile.rows) * across > device.sm_count;
    const bool pairs = across % 2 == 0 && is_long;
    const int blocks = pairs && device.resident_clusters(2) > 0 ? 2 : 1;
    const std::int64_t tiles = ceil_div(shape.m, tile.rows) * across / blocks;
    const int resident = device.resident_clusters(blocks);
    const auto to_fill = static_cast<int>(std::min(resident / tiles, shape.steps / kFewestSteps));
    for (const int splits : {1, shape.may_split ? std::max(to_fill, 1) : 1}) {
      const Plan plan{index, blocks, splits, static_cast<int>(std::min<std::int64_t>(tiles * splits, resident))};
      if (const double clocks = clocks_of(shape, plan, tiles * splits, device); clocks < least) {
        least = clocks;
        best = plan;
      }
    }
  }
  return best;
}

Schedule schedule_of(const Shape& shape, const Plan& plan) {
  constexpr int kBandColumns = 1024;
  const Tile& tile = kTiles[plan.tile];
  return {{.rows = {shape.m, tile.rows, 1},
           .columns = {shape.n, tile.columns, tile.columns},
           .outer_batches = 1,
           .inner_batches = 1,
           .splits = plan.splits,
           .steps = static_cast<int>(shape.steps)},
          {.a = plan.blocks},
          kBandColumns / tile.columns};
}

}  // namespace ridgeline::ops::linear::sm90
