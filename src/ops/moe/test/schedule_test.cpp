// The tensor-core kernels' tiles and work tiles, without a card.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <set>
#include <utility>
#include <vector>

#include "ops/moe/sm80/launch.h"
#include "ops/moe/sm90/plan.h"
#include "support/cards.h"
#include "support/draw.h"

namespace ridgeline::ops::moe::sm90 {
namespace {

int number(int low, int high) { return static_cast<int>(draw(low, high)); }

// Some experts get nothing, and one may get nearly everything.
std::vector<int> draw_counts(const Problem& problem) {
  std::vector<int> counts;
  int left = problem.slots();
  for (int others = problem.w1.experts - 1; others > 0; --others) {
    counts.push_back(one_in(4) ? 0 : number(0, one_in(8) ? left : left / others));
    left -= counts.back();
  }
  counts.push_back(left);
  return counts;
}

RC_GTEST_PROP(MoeSchedule, GivesEachRowEachTileOfWeightsOnceWithinThePlan, ()) {
  const Problem problem{
      .tokens = number(1, 3000 >> number(0, 8)), .top_k = number(1, 8), .w1 = {.experts = number(1, 40)}};
  const Plan plan = plan_for(problem, one_in(2) ? most_tile_rows(problem) : 32 * number(1, 4));
  const int weight_tiles = number(1, 7);
  const int work_count = pair_tiles_of(weight_tiles);
  std::vector<Band> bands(static_cast<std::size_t>(plan.tiles));
  int first_row = 0;
  int first_tile = 0;
  for (int expert = 0; const int count : draw_counts(problem)) {
    const GroupTiles tiles(count, plan.tile_rows);
    RC_ASSERT(first_tile + tiles.count() <= plan.tiles);
    tiles.list(bands.data(), expert, first_row, first_tile);

    std::set<std::pair<int, int>> done;
    for (int work_index = first_tile * work_count; work_index < (first_tile + tiles.count()) * work_count;
         ++work_index) {
      for (int block = 0; block < kPairBlocks; ++block) {
        const GroupedTile work_tile =
            bands[static_cast<std::size_t>(work_index / work_count)].work_tile_in_pair(work_index, block, weight_tiles);
        RC_ASSERT(work_tile.group == expert && work_tile.column_tile < weight_tiles &&
                  work_tile.rows <= tiles.tile_rows());
        RC_ASSERT(work_tile.rows == 0 || (work_tile.first_row % kSwizzleRows == 0 && work_tile.first_row >= first_row));
        RC_ASSERT(work_tile.first_row + work_tile.rows <= first_row + count);
        for (int row = 0; row < work_tile.rows; ++row)
          RC_ASSERT(done.emplace(work_tile.first_row + row, work_tile.column_tile).second);
      }
    }
    RC_ASSERT(tiles.tile_rows() <= plan.tile_rows && std::ssize(done) == count * weight_tiles);
    first_row += round_up(count, kSwizzleRows);
    first_tile += tiles.count();
    ++expert;
  }
  RC_ASSERT(first_row <= plan.rows);
}

TEST(MoeSchedule, HasAtLeastFourStagesAtAnyWidth) {
  for (const Encoding encoding : {Encoding::bf16, Encoding::e4m3, Encoding::mxfp4_to_e5m2, Encoding::mxfp4_to_bf16}) {
    for (int rows = kRowsStep; rows <= kMaxTileRows; rows += kRowsStep) {
      const int blocks = blocks_per_sm(encoding, rows);
      const Pipeline pipeline(encoding, rows, pipeline_bytes(blocks, h100()));
      EXPECT_GE(pipeline.stages, 4);
      const int bytes = (pipeline.stages * pipeline.stage_bytes) + kStaticSharedBytes;
      EXPECT_LE(bytes, h100().shared_bytes_per_block);
      EXPECT_LT(bytes * blocks, h100().shared_bytes_per_sm);
    }
  }
}

TEST(MoeSchedule, FitsTheSmallestCardsWithTwoBlocksOfPackedWeights) {
  for (std::size_t width = 0; width < sm80::kWidths; ++width) {
    EXPECT_LE(sm80::tile_of(Encoding::bf16, width).shared_bytes(), 99 * 1024);
    for (const Encoding encoding : {Encoding::mxfp4_to_e5m2, Encoding::mxfp4_to_bf16})
      EXPECT_LE((2 * (sm80::tile_of(encoding, width).shared_bytes() + 1024)), 100 * 1024);
  }
}

RC_GTEST_PROP(MoePacking, AWordAcrossTwoPairsWidensToOneColumnOfEach, ()) {
  const std::array words{static_cast<std::uint32_t>(draw(0, UINT32_MAX)),
                         static_cast<std::uint32_t>(draw(0, UINT32_MAX))};
  const bool odd = one_in(2);
  const bool swapped = one_in(2);
  const auto got = ToBf16::widen(
      ToBf16::across_pairs(words[swapped ? 1 : 0], words[swapped ? 0 : 1], ToBf16::selectors_for(odd, swapped)));
  for (std::size_t i = 0; i < got.size(); ++i) {
    const auto value_of = [&](std::uint32_t word) { return ToBf16::widen(word)[i] >> (odd ? 16U : 0U) & 0xFFFFU; };
    RC_ASSERT(got[i] == (value_of(words[0]) | (value_of(words[1]) << 16U)));
  }
}

}  // namespace
}  // namespace ridgeline::ops::moe::sm90
