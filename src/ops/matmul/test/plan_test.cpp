// The wgmma kernel's plans and schedules, without a card.
#include "ops/matmul/sm90/plan.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <map>
#include <set>
#include <tuple>

#include "ops/matmul/sm90/parameters.h"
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
          .a = {.k_major = promotes || one_in(2), .alignment = one_in(2) ? 16 : kLineBytes},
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
    RC_ASSERT(schedule.size() == plan.work_count);
    std::set<int> rows;
    std::set<int> columns;
    std::map<std::tuple<int, int, int, int>, std::map<int, WorkTile>> splits_of_tile;
    for (int work_index = 0; work_index < plan.work_count; ++work_index) {
      for (int rank = 0; rank < plan.sharing.blocks(); ++rank) {
        const WorkTile work_tile = schedule.work_tile(work_index, rank);
        RC_ASSERT(work_tile.outer_batch < shape.batch.outer && work_tile.inner_batch < shape.batch.inner);
        RC_ASSERT(work_tile.column % 8 == 0 && (shape.a.k_major || work_tile.row % 8 == 0));
        rows.insert(work_tile.row);
        columns.insert(work_tile.column);
        splits_of_tile[{work_tile.outer_batch, work_tile.inner_batch, work_tile.row, work_tile.column}]
                      [work_tile.split] = work_tile;
      }
    }
    RC_ASSERT(covers(rows, kTiles[plan.tile].rows, shape.m));
    RC_ASSERT(covers(columns, kTiles[plan.tile].columns, shape.n));
    RC_ASSERT(std::ssize(splits_of_tile) == std::ssize(rows) * std::ssize(columns) * shape.batch.count());
    for (const auto& [tile, splits] : splits_of_tile) {
      int next = 0;
      for (const auto& [split, work_tile] : splits) {
        RC_ASSERT(work_tile.first_step == next && work_tile.steps > 0);
        next += work_tile.steps;
      }
      RC_ASSERT(next == shape.steps && std::ssize(splits) == plan.splits);
    }
  }
}

RC_GTEST_PROP(MatmulSchedule, WhenAddingEachOutputIsStoredOnce, ()) {
  Shape shape = draw_shape();
  shape.adds = true;
  shape.may_split = shape.promotes = false;
  const DeviceFacts& card = draw_hopper();
  for (const Plan& plan : plans_for_tile(shape, best_plan(shape, card).value().tile, card)) {
    const Schedule schedule = schedule_of(shape, plan);
    std::set<std::tuple<int, int, int, int>> stored;
    for (int i = 0; i < plan.work_count * plan.sharing.blocks(); ++i) {
      const WorkTile tile = schedule.work_tile(i / plan.sharing.blocks(), i % plan.sharing.blocks());
      RC_ASSERT(tile.row % kTiles[plan.tile].rows == 0 && tile.column % kTiles[plan.tile].columns == 0);
      RC_ASSERT(stored.emplace(tile.outer_batch, tile.inner_batch, tile.row, tile.column).second);
    }
  }
}

RC_GTEST_PROP(MatmulSchedule, AClusterRunsInStepAndGetsEachPartOfItsOwnLines, ()) {
  const auto timing = [](const WorkTile& work_tile) {
    return std::tuple(work_tile.outer_batch, work_tile.inner_batch, work_tile.first_step, work_tile.steps,
                      work_tile.shares);
  };
  const Shape shape = draw_shape();
  for (const Plan& plan : plans_for_tile(shape, draw_tile(), draw_hopper())) {
    const Schedule schedule = schedule_of(shape, plan);
    const int work_index = static_cast<int>(draw(0, plan.work_count - 1));
    const int rank = static_cast<int>(draw(0, plan.sharing.blocks() - 1));
    const WorkTile own = schedule.work_tile(work_index, rank);
    RC_ASSERT(own.shares || plan.sharing.blocks() == 2);
    for (const auto& [sharers, start] :
         {std::pair{sharers_of_a(plan.sharing), &WorkTile::row}, {sharers_of_b(plan.sharing), &WorkTile::column}}) {
      int parts = 0;
      for (int other = 0; other < plan.sharing.blocks(); ++other) {
        const WorkTile work_tile = schedule.work_tile(work_index, other);
        RC_ASSERT(timing(work_tile) == timing(own));
        if ((sharers.of(other) >> rank & 1U) == 0) continue;
        RC_ASSERT(sharers.of(other) == sharers.of(rank) && sharers.part_of(other) == parts);
        RC_ASSERT((work_tile.*start) == (own.*start) || !own.shares);
        ++parts;
      }
      RC_ASSERT(parts == sharers.count);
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
      const bool single_wave = plan.work_count == plan.clusters;
      RC_ASSERT(plan.shared_bytes <= card.shared_bytes_per_block);
      RC_ASSERT(plan.clusters * plan.sharing.blocks() <= card.sm_count);
      RC_ASSERT(plan.stages <= kMaxStages && (plan.stages >= 2 || (single_wave && shape.steps == plan.splits)));
      RC_ASSERT(plan.prefetched_steps <= (single_wave ? shape.steps : 0));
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
    const double room = 1.0 * ceil_div(plan.work_count, plan.clusters) * h100().sm_count * tile.rows * tile.columns;
    EXPECT_GT(static_cast<double>(side * side) / room, 0.78) << side << ": " << plan;
  }
}

TEST(MatmulPlan, FewTilesOverALongKAreSplit) {
  EXPECT_GT(best_plan({.m = 200, .n = 200, .steps = 2000}, h100()).value_or(Plan{}).splits, 4);
}

TEST(MatmulPlan, OneLongWaveTakesLargeClustersIfTheCardHoldsThem) {
  const Shape shape{.m = 1280, .n = 760, .steps = 80};
  EXPECT_TRUE(best_plan(shape, h100()).value_or(Plan{}).sharing.is_large());
  DeviceFacts card = h100();
  card.clusters_of_4 = card.clusters_of_8 = 0;
  EXPECT_FALSE(best_plan(shape, card).value_or(Plan{}).sharing.is_large());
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
