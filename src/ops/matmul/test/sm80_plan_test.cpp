#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <map>
#include <set>
#include <tuple>

#include "ops/matmul/sm80/plan.h"
#include "support/cards.h"
#include "support/draw.h"

namespace ridgeline::ops::matmul::sm80 {
namespace {

Shape any_shape() {
  return {.math = static_cast<Math>(*rc::gen::inRange<std::size_t>(0, kMaths)),
          .m = draw(1, 900),
          .n = draw(1, 900),
          .k = draw(1, 1 << draw(1, 16)),
          .batch = {draw(1, 2), draw(1, 3)},
          .exact = *rc::gen::arbitrary<bool>()};
}

RC_GTEST_PROP(Sm80Plan, FitsTheCardAndCoversEachStepOfEachTileOnce, ()) {
  const Shape shape = any_shape();
  const DeviceFacts card = *rc::gen::elementOf(cards());
  const Plan plan = best_plan(shape, card).value();
  const Tile& tile = plan.tile;
  RC_ASSERT(tile.shared_bytes() <= card.shared_bytes_per_block);
  RC_ASSERT(plan.blocks_per_sm >= 1);
  RC_ASSERT(plan.splits == 1 || plan.work_count <= plan.blocks_per_sm * card.sm_count);

  const Schedule schedule = schedule_of(shape, plan);
  RC_ASSERT(schedule.size() == plan.work_count);
  std::map<std::tuple<int, int, int, int>, int> steps_done;
  for (int work_index = 0; work_index < plan.work_count; ++work_index) {
    const WorkTile work_tile = schedule.work_tile(work_index, 0);
    RC_ASSERT(work_tile.row % tile.rows == 0 && work_tile.row < shape.m);
    RC_ASSERT(work_tile.column % tile.columns == 0 && work_tile.column < shape.n);
    RC_ASSERT(work_tile.steps > 0);
    int& done = steps_done[{work_tile.outer_batch, work_tile.inner_batch, work_tile.row, work_tile.column}];
    RC_ASSERT(work_tile.first_step == done);
    done += work_tile.steps;
  }
  RC_ASSERT(std::ssize(steps_done) ==
            shape.batch.count() * ceil_div(shape.m, tile.rows) * ceil_div(shape.n, tile.columns));
  for (const auto& [place, done] : steps_done) RC_ASSERT(done == ceil_div(shape.k, tile.depth));
}

TEST(Sm80Plan, EveryTileRunsOnEveryCardAndTheSmallerOnesShareAnSm) {
  for (const DeviceFacts& card : cards()) {
    for (std::size_t math = 0; math < kMaths; ++math) {
      for (const Size size : kSizes) {
        const auto plan = best_plan({static_cast<Math>(math), 512, 512, 512, {1, 1}, /*exact=*/false}, card, size);
        ASSERT_TRUE(plan.has_value()) << card.name << ' ' << math;
        EXPECT_GE(plan->blocks_per_sm, size == Size::large ? 1 : 2) << card.name << ' ' << math;
      }
    }
  }
}

TEST(Sm80Plan, TakesLargeTilesForLargeProductsAndSplitsLongThinOnes) {
  for (const DeviceFacts& card : cards()) {
    SCOPED_TRACE(card.name);
    for (const Math math : {Math::bf16, Math::int8, Math::fp32}) {
      EXPECT_EQ(best_plan({math, 8192, 8192, 8192}, card).value().size, Size::large);
      EXPECT_EQ(best_plan({math, 1, 4096, 4096}, card).value().size, Size::small);
      EXPECT_GE(best_plan({math, 128, 128, 65536}, card).value().work_count, card.sm_count * 3 / 4);
    }
  }
}

TEST(Sm80Plan, ExactFp8OnAdaHasRoomForASecondSum) {
  const DeviceFacts& ada = *std::ranges::find(cards(), 89, &DeviceFacts::compute_capability);
  EXPECT_TRUE(best_plan({Math::fp8, 8192, 8192, 8192}, ada).value().tile.can_promote());
  EXPECT_EQ(best_plan({Math::fp8, 8192, 8192, 8192, {1, 1}, /*exact=*/false}, ada).value().size, Size::large);
}

template <class Layout>
void expect_no_shared_banks() {
  constexpr unsigned kChunks = Layout::kLineBytes / gpu::kChunkBytes;
  const auto banks_of = [](unsigned line, unsigned chunk) { return Layout::offset(line, 16 * chunk) % 128; };
  for (unsigned chunk = 0; chunk < kChunks; ++chunk) {
    std::set<unsigned> of_ldmatrix;
    for (unsigned line = 8; line < 16; ++line) of_ldmatrix.insert(banks_of(line, chunk));
    EXPECT_EQ(of_ldmatrix.size(), 8) << Layout::kLineBytes;
    std::set<unsigned> of_plain_loads;
    for (unsigned i = 0; i < 8; ++i) of_plain_loads.insert(banks_of(4 + (i / 2), (chunk & ~1U) + (i % 2)));
    EXPECT_TRUE(Layout::kLineBytes < 128 || of_plain_loads.size() == 8) << Layout::kLineBytes;
  }
}

template <class Layout>
void expect_right_moves() {
  constexpr unsigned kStart = 3 * 128;
  std::set<unsigned> offsets;
  for (unsigned line = 0; line < 32; ++line) {
    for (unsigned byte = 0; byte < Layout::kLineBytes; byte += 4) {
      offsets.insert(Layout::offset(line, byte));
      for (const unsigned bits : {3U, 7U, 31U}) {
        ASSERT_EQ(Layout::moved(kStart + Layout::offset(line & bits, byte & bits), line & ~bits, byte & ~bits),
                  kStart + Layout::offset(line, byte));
      }
    }
  }
  EXPECT_EQ(offsets.size(), 32 * Layout::kLineBytes / 4);
  EXPECT_LT(*offsets.rbegin(), 32 * Layout::kPitch);
}

TEST(SwizzledLines, SpreadLoadsOverTheBanksAndMoveByConstants) {
  []<int... kBytes>(std::integer_sequence<int, kBytes...>) {
    (expect_no_shared_banks<gpu::SwizzledLines<kBytes>>(), ...);
    (expect_right_moves<gpu::SwizzledLines<kBytes>>(), ...);
  }(std::integer_sequence<int, 64, 128, 256, 1024>{});
}

}  // namespace
}  // namespace ridgeline::ops::matmul::sm80
