#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <set>
#include <vector>

#include "ops/attention/decode/plan.h"
#include "ops/attention/decode/schedule.h"
#include "support/cards.h"
#include "support/draw.h"
#include "support/unbacked.h"

namespace ridgeline::ops::attention::decode {
namespace {

// What is wrong with how the splits share the sequences; empty if nothing is.
std::string fault_in_shares(const std::vector<TileRange>& sequences, int splits, int granule) {
  int total = 0;
  for (const TileRange& tiles : sequences) total += tiles.cost_in(granule);
  const Shares shares(total, splits);
  const int fair_share = std::max(ceil_div(total, splits), kSmallestShare);

  std::vector<int> loads(static_cast<std::size_t>(splits));
  std::set<int> slots;
  int start = 0;
  for (const TileRange& tiles : sequences) {
    const SplitRange range = shares.range(0, start, tiles);
    if (range.splits < 1 || range.first_split + range.splits > splits) return "a sequence lacks a team";
    int next = tiles.first;
    for (int split = range.first_split; range.includes(split); ++split) {
      const TileRange own = shares.tiles_of(split, start, tiles);
      if (own.first != next || own.count < std::min(tiles.count, 1)) return "a team's tiles are misplaced";
      if (start >= shares.end(split) || start + tiles.cost() <= shares.begin(split)) return "a team would pass it by";
      next += own.count;
      int& load = loads[static_cast<std::size_t>(split)];
      load += own.count;
      if (load > fair_share) return "a team has more than its share";
      const int slot = range.slot_of(split);
      if (range.splits > 1 && (slot / 2 != split || !slots.insert(slot).second))
        return "a slot is not the team's to use";
    }
    if (next != tiles.first + tiles.count) return "tiles are left over";
    start += tiles.cost_in(granule);
  }
  return {};
}

TEST(DecodeSchedule, EveryTileOfShortSequencesIsTakenOnce) {
  constexpr int kCounts = 14;
  for (int splits = 1; splits <= 13; ++splits) {
    for (int i = 0; i < kCounts * kCounts * kCounts; ++i) {
      const std::vector<TileRange> sequences{{0, i % kCounts}, {5, i / kCounts % kCounts}, {0, i / kCounts / kCounts}};
      for (const int granule : {1, 4}) {
        ASSERT_EQ(fault_in_shares(sequences, splits, granule), "") << splits << " teams, combination " << i;
      }
    }
  }
}

RC_GTEST_PROP(DecodeSchedule, EveryTileOfAnyBatchIsTakenOnce, ()) {
  std::vector<TileRange> sequences(static_cast<std::size_t>(draw(1, 200)));
  for (TileRange& tiles : sequences)
    tiles = {static_cast<int>(draw(0, 9)), static_cast<int>(draw(0, 1 << draw(0, 22)))};
  RC_ASSERT(fault_in_shares(sequences, static_cast<int>(draw(1, 1056)), 1 << draw(0, 6)) == "");
}

TEST(DecodeSchedule, EveryVectorIsMergedByOneSplit) {
  constexpr int kThreads = 32;
  for (int splits = 2; splits <= 300; ++splits) {
    for (const int vectors : {2, 6, 31, 32, 128, 130, 1024}) {
      const SplitRange range{0, 7, splits};
      int next = 0;
      for (int split = range.first_split; range.includes(split); ++split) {
        const MergeShare share(range, split, vectors, kThreads);
        ASSERT_EQ(kThreads % share.lanes, 0);
        if (share.end <= share.begin) continue;
        ASSERT_EQ(share.begin, next);
        next = share.end;
      }
      ASSERT_EQ(next, vectors) << splits << " teams";
    }
  }
}

Problem problem_of(const Dims& q, const Dims& cache, const Dims& strides = {}, std::int64_t misalignment = 0) {
  const TensorView queries = unbacked(DType::bf16, q);
  const TensorView keys = unbacked(DType::bf16, cache, strides, misalignment);
  return lower(queries, queries, keys, keys, unbacked(DType::int32, {q[0]}), {});
}

std::vector<std::string> takers_of(const Problem& problem) {
  std::vector<std::string> names;
  for (const Tile& tile : kTiles) {
    if (!why_not_split(problem, tile)) names.push_back(name_of(tile));
  }
  return names;
}

TEST(DecodePlan, OneTileTakesEachDimAndLayout) {
  for (int dim = 1; dim <= kMaxDim; ++dim) {
    const std::string name = concat(dim % 8 == 0 ? "sm80_split_d" : "sm80_split_ragged_d", dim > 128  ? 256
                                                                                           : dim > 64 ? 128
                                                                                                      : 64);
    EXPECT_EQ(takers_of(problem_of({2, 4, 1, dim}, {2, 2, 9, dim})), std::vector{name});
  }
  using Names = std::vector<std::string>;
  EXPECT_EQ(takers_of(problem_of({2, 4, 1, 8}, {2, 2, 9, 8}, {144, 8, 16, 1})), Names{"sm80_split_d64"});
  EXPECT_EQ(takers_of(problem_of({2, 4, 1, 8}, {2, 2, 9, 8}, {162, 81, 9, 1})), Names{"sm80_split_ragged_d64"});
  EXPECT_EQ(takers_of(problem_of({2, 4, 1, 8}, {2, 2, 9, 8}, {}, 1)), Names{"sm80_split_ragged_d64"});
}

TEST(DecodePlan, ABlockHasAllOfUpTo64QueriesOfAKvHead) {
  for (int queries = 1; queries <= 16; ++queries) {
    const Problem problem = problem_of({2, 8, queries, 128}, {2, 2, 99, 128});
    ASSERT_EQ(takers_of(problem).size(), 1);
    const Tile& tile = *std::ranges::find_if(kTiles, [&](const Tile& one) { return !why_not_split(problem, one); });
    EXPECT_EQ(plan_for(problem, tile, h100()).row_tiles, tile.row_tiles()) << queries;
  }
}

TEST(DecodePlan, OneLongSequenceFillsEachCardEvenlyInOneWave) {
  for (const DeviceFacts& card : cards()) {
    for (const Tile& tile : kTiles) {
      SCOPED_TRACE(card.name + ' ' + name_of(tile));
      const Plan plan = plan_for(problem_of({1, 32, 1, 64}, {1, 8, 1 << 16, 64}), tile, card);
      EXPECT_GE(plan.shared_bytes, tile.shared_bytes());
      EXPECT_LE(plan.shared_bytes, card.shared_bytes_per_block);
      const int places =
          tile.row_tiles() * card.sm_count * (card.shared_bytes_per_sm / (plan.shared_bytes + kReservedSharedBytes));
      EXPECT_LE(plan.warps(), places);
      EXPECT_GT(plan.warps(), (places - plan.split_warps) * 15 / 16);
    }
  }
}

TEST(DecodePlan, SharesEndWhereSequencesOfOneLengthDo) {
  for (const int batch : {2, 16, 32, 63, 64, 128, 192}) {
    const Plan plan = plan_for(problem_of({batch, 32, 1, 64}, {batch, 8, 8192, 64}), kTiles[0], h100());
    const int cost = TileRange::covering({0, 8192}, kTiles[0].keys).cost_in(plan.granule);
    const int share = Shares(batch * cost, plan.splits).end(0);
    EXPECT_EQ(std::max(cost, share) % std::min(cost, share), 0) << batch;
  }
}

TEST(DecodePlan, NothingIsReadFromACacheWithoutPages) {
  const TensorView q = unbacked(DType::fp16, {1, 1, 1, 64});
  const TensorView cache = unbacked(DType::fp16, {0, 1, 16, 64});
  const Problem problem =
      lower(q, q, cache, cache, unbacked(DType::int32, {1}), {.pages = unbacked(DType::int32, {1, 2})});
  EXPECT_FALSE(problem.holds_length(1));
  EXPECT_EQ(problem.keys_read(1).end, 0);
}

TEST(DecodePlan, AShortCacheIsNotSplit) {
  EXPECT_EQ(plan_for(problem_of({1, 32, 1, 64}, {1, 8, 16, 64}), kTiles[0], h100()).splits, 1);
}

}  // namespace
}  // namespace ridgeline::ops::attention::decode
