// The wgmma kernel's plans and schedules, without a card.
#include "ops/matmul/sm90/plan.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <map>
#include <set>
#include <tuple>

#include "support/cards.h"
#include "support/draw.h"

namespace ridgeline::ops::matmul::sm90 {
namespace {

std::int64_t draw_extent(std::int64_t bits) { return draw(1, std::int64_t{1} << draw(0, bits)); }

Shape draw_shape() {
  const bool promotes = one_in(3);
  return {.m = draw_extent(12),
          .n = draw_extent(12),
          .steps = draw_extent(10),
          .batch = {draw_extent(1), draw_extent(2)},
          .a = {.k_major = promotes || one_in(2)},
          .promotes = promotes,
          .extra_precision = !promotes && one_in(4),
          .four_byte_out = one_in(4)};
}

const DeviceFacts& draw_hopper() { return cards()[static_cast<std::size_t>(draw(0, 2))]; }
std::size_t draw_tile() { return static_cast<std::size_t>(draw(0, std::ssize(kTiles) - 1)); }

// Whether tiles that start at these places cover the extent, each beginning inside it.
bool covers(const std::set<int>& starts, int tile, std::int64_t extent) {
  int reached = 0;
  for (const int start : starts) {
    if (start > reached || start >= extent) return false;
    reached = start + tile;
  }
  return reached >= extent;
}

RC_GTEST_PROP(MatmulSchedule, CoversEveryOutputAndEveryStep, ()) {
  const Shape shape = draw_shape();
  for (const Plan& plan : plans_for_tile(shape, draw_tile(), draw_hopper())) {
    const Schedule schedule = schedule_of(shape, plan);
    RC_ASSERT(schedule.size() == plan.jobs);
    std::set<int> rows;
    std::set<int> columns;
    std::map<std::tuple<int, int, int, int>, std::map<int, Task>> splits_of_tile;
    for (int job = 0; job < plan.jobs; ++job) {
      for (int rank = 0; rank < cluster_size(plan.sharing); ++rank) {
        const Task task = schedule.task(job, rank);
        RC_ASSERT(task.outer_batch < shape.batch.outer && task.inner_batch < shape.batch.inner);
        RC_ASSERT(task.column % 8 == 0 && (shape.a.k_major || task.row % 8 == 0));
        rows.insert(task.row);
        columns.insert(task.column);
        splits_of_tile[{task.outer_batch, task.inner_batch, task.row, task.column}][task.split] = task;
      }
    }
    RC_ASSERT(covers(rows, kTiles[plan.tile].rows, shape.m));
    RC_ASSERT(covers(columns, kTiles[plan.tile].columns, shape.n));
    RC_ASSERT(std::ssize(splits_of_tile) == std::ssize(rows) * std::ssize(columns) * shape.batch.count());
    for (const auto& [tile, splits] : splits_of_tile) {
      int next = 0;
      for (const auto& [split, task] : splits) {
        RC_ASSERT(task.first_step == next && task.steps > 0);
        next += task.steps;
      }
      RC_ASSERT(next == shape.steps && std::ssize(splits) == plan.splits);
    }
  }
}

RC_GTEST_PROP(MatmulSchedule, APairRunsInStepAndSharesTheSameLines, ()) {
  const Shape shape = draw_shape();
  for (const Plan& plan : plans_for_tile(shape, draw_tile(), draw_hopper())) {
    if (plan.sharing == Sharing::none) continue;
    const Schedule schedule = schedule_of(shape, plan);
    for (int job = 0; job < plan.jobs; ++job) {
      const Task first = schedule.task(job, 0);
      const Task second = schedule.task(job, 1);
      const auto timing = [](const Task& task) {
        return std::tuple(task.outer_batch, task.inner_batch, task.first_step, task.steps, task.shares);
      };
      RC_ASSERT(timing(first) == timing(second));
      const bool same_lines = plan.sharing == Sharing::a ? first.row == second.row : first.column == second.column;
      RC_ASSERT(same_lines || !first.shares);
    }
  }
}

RC_GTEST_PROP(MatmulPlan, FitsTheCardAndCannotDeadlock, ()) {
  const Shape shape = draw_shape();
  const DeviceFacts& card = draw_hopper();
  RC_ASSERT(best_plan(shape, card).has_value());
  for (std::size_t index = 0; index < kTiles.size(); ++index) {
    const Tile& tile = kTiles[index];
    for (const Plan& plan : plans_for_tile(shape, index, card)) {
      const bool single_wave = plan.jobs == plan.clusters;
      RC_ASSERT(plan.shared_bytes <= card.shared_bytes_per_block);
      RC_ASSERT(plan.clusters * cluster_size(plan.sharing) <= card.sm_count);
      RC_ASSERT(plan.stages <= kMaxStages && (plan.stages >= 2 || (single_wave && shape.steps == plan.splits)));
      RC_ASSERT(plan.lead < plan.stages && plan.last_lead < plan.stages);
      RC_ASSERT(plan.a_bytes % 1024 == 0 && plan.stage_bytes % 1024 == 0 && plan.staging_offset % 1024 == 0);
      RC_ASSERT(plan.staging_offset >= plan.stages * plan.stage_bytes);
      if (shape.four_byte_out || plan.splits > 1) continue;
      RC_ASSERT(plan.staging_offset / plan.stage_bytes * tile.panels() * kBoxBytes >= tile.patches() * kPatchBytes);
      RC_ASSERT(single_wave ||
                plan.bookkeeping_offset - plan.staging_offset >= tile.consumers * tile.staged_patches() * kPatchBytes);
    }
  }
}

// The card would wait for ever for registers that the block was not launched with.
TEST(MatmulPlan, NoTileAsksForMoreRegistersThanItHas) {
  for (const Tile& tile : kTiles) {
    EXPECT_LE(tile.producer_registers() + (tile.consumers * tile.consumer_registers()),
              (tile.consumers + 1) * tile.launch_registers());
    EXPECT_LE(tile.launch_registers() * tile.threads() * tile.blocks_per_sm(), 65536);
  }
}

TEST(MatmulPlan, LargeSquaresKeepTheChipBusy) {
  for (std::int64_t side = 1300; side < 9000; side += 97) {
    const Shape shape{.m = side, .n = side, .steps = ceil_div(side, 64)};
    const Plan plan = best_plan(shape, h100()).value_or(Plan{});
    const Tile& tile = kTiles[plan.tile];
    const double room = 1.0 * ceil_div(plan.jobs, plan.clusters) * h100().sm_count * tile.rows * tile.columns;
    EXPECT_GT(static_cast<double>(side * side) / room, 0.78) << side << ": " << plan;
  }
}

TEST(MatmulPlan, FewTilesOverALongKAreSplit) {
  EXPECT_GT(best_plan({.m = 200, .n = 200, .steps = 2000}, h100()).value_or(Plan{}).splits, 4);
}

TEST(MatmulPlan, TooManyTilesHaveNoPlan) {
  EXPECT_FALSE(best_plan({.m = 1 << 30, .n = 1 << 20, .steps = 1}, h100()).has_value());
}

RC_GTEST_PROP(Divisor, AgreesWithDivision, ()) {
  constexpr int kLargest = std::numeric_limits<int>::max();
  const auto divisor = static_cast<int>(std::min<std::int64_t>(draw_extent(31), kLargest));
  const int last_multiple = kLargest / divisor * divisor;
  for (const int dividend :
       {0, divisor - 1, divisor, last_multiple - 1, last_multiple, kLargest, static_cast<int>(draw(0, kLargest))}) {
    const Divisor::Result result = Divisor(divisor).divide(dividend);
    RC_ASSERT(result.quotient == dividend / divisor && result.remainder == dividend % divisor);
  }
}

}  // namespace
}  // namespace ridgeline::ops::matmul::sm90
