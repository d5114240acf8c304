// The forward kernels' work tiles: which keys each tile of queries must visit.
#pragma once

#include <algorithm>
#include <cmath>

#include "ops/attention/tiled/step_lists.h"
#include "ops/attention/tiled/work_tile_list.h"
#include "runtime/kernel_table.h"
#include "runtime/quick_math.h"

namespace ridgeline::ops::attention {

struct ForwardTiling {
  int queries;                     // in a work tile
  int keys;                        // in one step
  bool transposes_values = false;  // in blocks of `keys`, so that steps must start at their edges
  Scoring scoring = Scoring::plain;

  MaskTiling of_mask() const { return {queries, keys, /*backward=*/false}; }
};

// A tile of queries. Its steps run from the last keys to the first.
struct alignas(16) ForwardWorkTile {
  Sequence sequence;
  int steps;  // at least 1, even if no key is seen
  int head;
  int kv_head;
  int first_query;
  int first_key;
  int first_entry;  // of the blocks of values, if they are transposed, or else of its list of steps
  Score score;      // this and the sink are in units of log 2
  float sink;
  float value_scale;

  RIDGELINE_HOST_DEVICE void assign(const Problem& problem, const ForwardTiling& tile, int index, int its_head,
                                    int its_kv_head, int its_tile, const StepLists& lists = {}) {
    const Sequence own = problem.sequence_at(index);
    const bool general = tile.scoring == Scoring::general;
    const int begin = its_tile * tile.queries;
    const KeyRange seen = own.mask.seen_by_any(begin, std::min(begin + tile.queries, own.queries) - 1);
    const bool starts_at_edges = tile.transposes_values || general || problem.pages.present();
    const int first = starts_at_edges ? seen.begin / tile.keys * tile.keys : seen.begin;
    sequence = own;
    steps = seen.end > first ? ceil_div(seen.end - first, tile.keys) : 1;
    head = its_head;
    kv_head = its_kv_head;
    first_query = begin;
    first_key = first;
    first_entry =
        tile.transposes_values ? problem.sequences.key_blocks(tile.keys).first(index) + (first / tile.keys) : 0;
    score = problem.score_of(its_head, its_kv_head).in_base_2();
    sink = kLog2E * problem.sinks.of_head(its_head, -INFINITY);
    value_scale = problem.scale_v.of_head(its_kv_head, 1);
    if (!general) return;
    value_scale *= problem.modifiers.dropout.scale;
    if (!lists.present()) return;
    first_key = 0;
    first_entry = lists.first(index, its_head, its_tile);
    steps = lists.count(first_entry);
  }
};

inline TileOrder tile_order(const Problem& problem, const ForwardTiling& tile) {
  return {problem.sequences.query_blocks(tile.queries), problem.heads};
}

// What keeps any tiled kernel from a problem.
inline Objection why_not_tiled(const Problem& problem, const ForwardTiling& tile) {
  if (!problem.suits(tile.scoring)) return cannot("it is for other scores");
  const bool has_few_values =
      !tile.transposes_values ||
      TileOrder{problem.sequences.key_blocks(tile.keys), problem.kv_heads}.count() <= kMaxWorkTiles;
  if (tile_order(problem, tile).count() > kMaxWorkTiles || !has_few_values || !tile.of_mask().fits_32_bits(problem))
    return cannot("it takes up to 2^30 tiles, and a mask whose rows lie under 2^31 apart");
  if (tile.transposes_values && !is_fp8(problem.q.dtype)) return cannot("it takes only fp8");
  return {};
}

// Late queries see the most keys, so they come first.
RIDGELINE_HOST_DEVICE ForwardWorkTile listed_work_tile(const Problem& problem, const ForwardTiling& tile,
                                                       const TileOrder::Entry& entry, const StepLists& lists = {}) {
  ForwardWorkTile work_tile{};
  work_tile.steps = kSkip;
  if (entry.tile >= 0)
    work_tile.assign(problem, tile, entry.sequence, entry.head, entry.head / problem.group(),
                     entry.tiles - 1 - entry.tile, lists);
  return work_tile;
}

// Queues the kernel that fills the list.
void list_work_tiles(const Problem& problem, const ForwardTiling& tile, const StepLists& lists,
                     const WorkTileList<ForwardWorkTile>& list, const Context& context);

}  // namespace ridgeline::ops::attention
