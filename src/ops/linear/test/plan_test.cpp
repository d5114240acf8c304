#include "ops/linear/sm90/plan.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <set>

#include "support/cards.h"

namespace ridgeline::ops::linear::sm90 {
namespace {

RC_GTEST_PROP(BlockScaledPlan, FitsAndCoversEachStepOfEachTileOnce, ()) {
  const Shape shape{*rc::gen::inRange(1, 3000), *rc::gen::inRange(1, 9000), *rc::gen::inRange(1, 130),
                    *rc::gen::arbitrary<bool>()};
  const Plan plan = plan_for(shape, h100());
  const Tile& tile = kTiles[plan.tile];
  const Schedule schedule = schedule_of(shape, plan);
  RC_ASSERT(tile.shared_bytes() <= h100().shared_bytes_per_block && (shape.may_split || plan.splits == 1));
  RC_ASSERT(plan.clusters > 0 && plan.clusters <= schedule.size());
  std::set<std::array<int, 3>> seen;
  std::int64_t steps = 0;
  for (int index = 0; index < schedule.size(); ++index) {
    for (int rank = 0; rank < plan.blocks; ++rank) {
      const WorkTile own = schedule.work_tile(index, rank);
      RC_ASSERT(own.row == schedule.work_tile(index, 0).row && own.steps > 0);
      RC_ASSERT(own.column < shape.n && own.column % tile.run_columns() == 0 && 128 % tile.run_columns() == 0);
      RC_ASSERT(seen.insert({own.row, own.column, own.first_step}).second);
      steps += own.steps;
    }
  }
  RC_ASSERT(steps == ceil_div(shape.m, tile.rows) * ceil_div(shape.n, tile.columns) * shape.steps);
}

}  // namespace
}  // namespace ridgeline::ops::linear::sm90
