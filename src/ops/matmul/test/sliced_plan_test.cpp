#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <set>

#include "ops/matmul/sm90/sliced.h"
#include "support/cards.h"

namespace ridgeline::ops::matmul::sm90 {
namespace {

TEST(SlicedPlan, TakesAModelsMlpButNotASingleWave) {
  EXPECT_TRUE(sliced_plan({.m = 8192, .n = 28672, .steps = 64}, h100()));
  EXPECT_FALSE(sliced_plan({.m = 1024, .n = 2048, .steps = 64}, h100()));
  EXPECT_FALSE(sliced_plan({.m = 8192, .n = 28672, .steps = 64, .a = {.k_major = false}}, h100()));
}

// A pass adds up each part of a row, so tiles that overlapped would count some twice.
RC_GTEST_PROP(SlicedPlan, HasABufferAndSeesEachOutputOnce, ()) {
  constexpr Tile kTile = kTiles[kSlicedTile];
  const Shape shape{.m = *rc::gen::inRange(2000, 9000),
                    .n = std::int64_t{8} * *rc::gen::inRange(300, 1500),
                    .steps = *rc::gen::inRange(1, 70)};
  const std::optional<Plan> plan = sliced_plan(shape, h100());
  if (!plan) return;
  RC_ASSERT(plan->splits == 1 && plan->sharing.blocks() <= 2);
  RC_ASSERT(plan->bookkeeping_offset - plan->staging_offset == kTile.consumers * kTile.staged_patches() * kPatchBytes);

  const Schedule schedule = schedule_of(for_slices(shape), *plan);
  std::set<std::pair<int, int>> corners;
  for (int index = 0; index < schedule.size(); ++index) {
    for (int rank = 0; rank < plan->sharing.blocks(); ++rank) {
      const WorkTile tile = schedule.work_tile(index, rank);
      RC_ASSERT(tile.row % kTile.rows == 0 && tile.row < shape.m);
      RC_ASSERT(tile.column % kTile.columns == 0 && tile.column < shape.n);
      RC_ASSERT(corners.emplace(tile.row, tile.column).second);
    }
  }
  RC_ASSERT(std::ssize(corners) == ceil_div(shape.m, kTile.rows) * ceil_div(shape.n, kTile.columns));
}

}  // namespace
}  // namespace ridgeline::ops::matmul::sm90
