// The tiled kernels' schedules, without a card.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "ops/attention/sm80/launch.h"
#include "ops/attention/sm90/backward/tiles.h"
#include "ops/attention/sm90/forward/schedule.h"
#include "support/cards.h"
#include "support/draw.h"

namespace ridgeline::ops::attention {
namespace {

int number(int low, int high) { return static_cast<int>(draw(low, high)); }

// Packed rows may have spare ones at either end.
Rows draw_rows(int sequences, bool packed, std::vector<int>& offsets) {
  if (!packed) return {number(1, 1500)};
  offsets = {one_in(2) ? 0 : number(0, 300)};
  for (int i = 0; i < sequences; ++i) offsets.push_back(offsets.back() + (one_in(4) ? 0 : number(1, 600)));
  return {offsets.back() + number(1, 200), offsets.data()};
}

struct DrawnProblem : Problem {
  DrawnProblem() {
    const int count = number(1, 4);
    const bool packed = one_in(2);
    const Rows queries = draw_rows(count, packed, q_offsets);
    const Rows keys = one_in(2) ? queries : draw_rows(count, packed, k_offsets);
    const auto side = [] { return one_in(2) ? number(0, 500) : kMaxLength; };
    sequences = {count, queries, keys, side(), one_in(2) ? 0 : side()};
    kv_heads = number(1, 8);
    heads = kv_heads * number(1, 3);
  }

  std::vector<int> q_offsets;
  std::vector<int> k_offsets;
};

int count_tiles(const Blocks& blocks) {
  int tiles = 0;
  for (int i = 0; i < blocks.sequences; ++i) tiles += ceil_div(blocks.rows.count(i), blocks.size);
  return tiles;
}

// Whether each of the rows sees only columns in the range.
bool covers(const KeyRange& range, const Mask& mask, int first_row, int end_row) {
  for (int row = first_row; row < end_row; ++row) {
    const KeyRange seen = mask.seen_by(row);
    if (seen.begin < seen.end && (seen.begin < range.begin || seen.end > range.end)) return false;
  }
  return true;
}

template <class Tile>
auto listed_work_tiles(const Problem& problem, const Tile& tile) {
  TileOrder order = tile_order(problem, tile);
  order.section_tiles = number(1, 400);
  std::vector<decltype(listed_work_tile(problem, tile, {}))> work_tiles;
  RC_ASSERT(order.end() <= order.count());
  for (int entry = 0; entry < order.end(); ++entry) {
    if (const auto work_tile = listed_work_tile(problem, tile, order.at(entry)); work_tile.steps != kSkip)
      work_tiles.push_back(work_tile);
  }
  return work_tiles;
}

template <class... Tiles>
auto draw_tiling(const Tiles&... tiles) {
  std::vector<std::common_type_t<decltype(tiles.front().tiling())...>> tilings;
  (std::ranges::transform(tiles, std::back_inserter(tilings), &Tiles::value_type::tiling), ...);
  return tilings[static_cast<std::size_t>(draw(0, std::ssize(tilings) - 1))];
}

std::vector<std::vector<ForwardWorkTile>> work_tiles_by_block(const Problem& problem, const sm90::forward::Tile& tile) {
  const sm90::forward::FixedSchedule schedule(problem, tile, h100().sm_count);
  std::vector<std::vector<ForwardWorkTile>> blocks;
  for (int block = 0; block < schedule.blocks(); ++block) {
    std::vector<ForwardWorkTile>& work_tiles = blocks.emplace_back();
    schedule.for_each_work_tile(
        block, [&](auto... place) { work_tiles.emplace_back().assign(problem, tile.tiling(), place...); });
  }
  return blocks;
}

RC_GTEST_PROP(AttentionBlocks, NumberEachSequencesRowsOnce, ()) {
  const DrawnProblem problem;
  const Blocks blocks = problem.sequences.query_blocks(64);
  int found = 0;
  for (int block = 0; block < blocks.count(); ++block) {
    const Blocks::Place place = blocks.locate(block);
    if (place.rows <= 0) continue;
    RC_ASSERT(place.row >= 0 && place.row + place.rows == blocks.rows.count(place.sequence));
    RC_ASSERT(block == blocks.first(place.sequence) + (place.row / blocks.size));
    ++found;
  }
  RC_ASSERT(found == count_tiles(blocks));
}

void check_forward(const Problem& problem, const ForwardTiling& tile, const std::vector<ForwardWorkTile>& work_tiles) {
  std::set<std::tuple<int, int, int>> tiles;
  for (const ForwardWorkTile& work_tile : work_tiles) {
    const Sequence& sequence = work_tile.sequence;
    RC_ASSERT(tiles.emplace(sequence.index, work_tile.head, work_tile.first_query).second);
    RC_ASSERT(sequence.index < problem.sequences.count && work_tile.head < problem.heads && work_tile.steps > 0);
    RC_ASSERT(work_tile.first_query >= 0 && work_tile.first_query < sequence.queries &&
              work_tile.first_query % tile.queries == 0);
    RC_ASSERT(work_tile.kv_head == work_tile.head / problem.group());
    RC_ASSERT(covers({work_tile.first_key, work_tile.first_key + (work_tile.steps * tile.keys)}, sequence.mask,
                     work_tile.first_query, std::min(work_tile.first_query + tile.queries, sequence.queries)));
  }
  RC_ASSERT(std::ssize(tiles) == problem.heads * count_tiles(problem.sequences.query_blocks(tile.queries)));
}

RC_GTEST_PROP(AttentionSchedule, ForwardListsEachTileOnceWithAllItsKeys, ()) {
  const ForwardTiling tile = draw_tiling(sm90::forward::kTiles, sm80::kForwardTiles);
  const DrawnProblem problem;
  check_forward(problem, tile, listed_work_tiles(problem, tile));
}

RC_GTEST_PROP(AttentionSchedule, ForwardDealsEachTileOnceWithAllItsKeys, ()) {
  const sm90::forward::Tile tile = *rc::gen::elementOf(sm90::forward::kTiles);
  const DrawnProblem problem;
  RC_PRE(!problem.sequences.packed());
  std::vector<ForwardWorkTile> all;
  for (const auto& work_tiles : work_tiles_by_block(problem, tile))
    all.insert(all.end(), work_tiles.begin(), work_tiles.end());
  check_forward(problem, tile.tiling(), all);
}

TEST(AttentionSchedule, ForwardBalancesACausalMask) {
  const Problem problem{.sequences = {3, {5000}, {5000}, kMaxLength, 0}, .heads = 20, .kv_heads = 20};
  for (const sm90::forward::Tile& tile : sm90::forward::kTiles) {
    std::vector<int> steps;
    for (const auto& work_tiles : work_tiles_by_block(problem, tile)) {
      steps.push_back(0);
      for (const ForwardWorkTile& work_tile : work_tiles) steps.back() += work_tile.steps;
    }
    const auto [fewest, most] = std::ranges::minmax(steps);
    EXPECT_LT(most, 1.35 * fewest);
  }
}

RC_GTEST_PROP(AttentionSchedule, BackwardVisitsEachTileOnceWithAllItsQueries, ()) {
  const BackwardTiling tile = draw_tiling(sm90::backward::kTiles, sm80::kBackwardTiles);
  const DrawnProblem problem;
  std::set<std::tuple<int, int, int, int>> tiles;
  for (const BackwardWorkTile& work_tile : listed_work_tiles(problem, tile)) {
    const Sequence& sequence = work_tile.sequence;
    RC_ASSERT(tiles.emplace(sequence.index, work_tile.kv_head, work_tile.first_key, work_tile.slice).second);
    RC_ASSERT(work_tile.kv_head < problem.kv_heads && work_tile.first_key < sequence.mask.keys);
    const int end = work_tile.first_query + (work_tile.steps / problem.group() * tile.queries);
    RC_ASSERT(work_tile.steps == 0 || end - tile.queries < sequence.queries);
    RC_ASSERT(covers({work_tile.first_query, end}, sequence.mask.transposed(sequence.queries), work_tile.first_key,
                     std::min(work_tile.first_key + tile.keys, sequence.mask.keys)));
  }
  RC_ASSERT(std::ssize(tiles) ==
            problem.kv_heads * tile.slices() * count_tiles(problem.sequences.key_blocks(tile.keys)));
}

// Otherwise a work tile would wait for ever for its turn.
RC_GTEST_PROP(AttentionSchedule, BackwardTurnsCountTheWorkTilesDrawnEarlier, ()) {
  const BackwardTiling tile = draw_tiling(sm90::backward::kTiles, sm80::kBackwardTiles);
  const DrawnProblem problem;
  std::map<std::tuple<int, int, int>, int> turns;
  for (const BackwardWorkTile& work_tile : listed_work_tiles(problem, tile)) {
    for (int block = 0; block < work_tile.steps / problem.group(); ++block) {
      const int earlier = turns[{work_tile.kv_head, work_tile.slice, work_tile.first_block + block}]++;
      RC_ASSERT(turn_at(work_tile, tile, work_tile.first_query + (block * tile.queries)) == earlier);
    }
  }
}

TEST(AttentionTiles, FitSharedMemory) {
  constexpr int kPlacesOfPages = 1024;  // of static memory, as its alignment rounds them
  const int room = h100().shared_bytes_per_block - sm90::kStaticSharedBytes;
  for (const sm90::forward::Tile& tile : sm90::forward::kTiles) {
    EXPECT_LE(tile.shared_bytes(), room - kPlacesOfPages);
    EXPECT_GE(tile.kv_stages, 2);  // a step waits for its values while it holds the previous step's
  }
  for (const sm90::backward::Tile& tile : sm90::backward::kTiles) {
    EXPECT_LE(tile.shared_bytes(), room);
    EXPECT_LE(tile.wide() ? tile.dq_pipeline(sm90::backward::kV).end() : 0, room);
  }
}

}  // namespace
}  // namespace ridgeline::ops::attention
