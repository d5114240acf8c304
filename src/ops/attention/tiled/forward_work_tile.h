// The forward kernels' work tiles: which keys each tile of queries must visit.
#pragma once

#include <algorithm>
#include <cmath>

#include "ops/attention/problem.h"
#include "ops/attention/tiled/work_tile_list.h"
#include "runtime/quick_math.h"

namespace ridgeline::ops::attention {

struct ForwardTiling {
  int queries;                     // in a work tile
  int keys;                        // in one step
  bool transposes_values = false;  // in blocks of `keys`, so that steps must start at their edges
};

// A tile of queries. Its steps run from the last keys to the first.
struct alignas(16) ForwardWorkTile {
  Sequence sequence;
  int steps;  // at least 1, even if no key is seen
  int head;
  int kv_head;
  int first_query;
  int first_key;
  int first_value_block;  // of the values, if they are transposed
  Score score;            // this and the sink are in units of log 2
  float sink;
  float value_scale;

  RIDGELINE_HOST_DEVICE void assign(const Problem& problem, const ForwardTiling& tile, int index, int its_head,
                                    int its_kv_head, int its_tile) {
    const Sequence own = problem.sequences.at(index);
    const int begin = its_tile * tile.queries;
    const KeyRange seen = own.mask.seen_by_any(begin, std::min(begin + tile.queries, own.queries) - 1);
    const int first = tile.transposes_values ? seen.begin / tile.keys * tile.keys : seen.begin;
    sequence = own;
    steps = seen.end > first ? ceil_div(seen.end - first, tile.keys) : 1;
    head = its_head;
    kv_head = its_kv_head;
    first_query = begin;
    first_key = first;
    first_value_block =
        tile.transposes_values ? problem.sequences.key_blocks(tile.keys).first(index) + (first / tile.keys) : 0;
    score = problem.score_of(its_head, its_kv_head).in_base_2();
    sink = kLog2E * problem.sinks.of_head(its_head, -INFINITY);
    value_scale = problem.scale_v.of_head(its_kv_head, 1);
  }
};

inline TileOrder tile_order(const Problem& problem, const ForwardTiling& tile) {
  return {problem.sequences.query_blocks(tile.queries), problem.heads};
}

// Late queries see the most keys, so they come first.
RIDGELINE_HOST_DEVICE ForwardWorkTile listed_work_tile(const Problem& problem, const ForwardTiling& tile,
                                                       const TileOrder::Entry& entry) {
  ForwardWorkTile work_tile{};
  work_tile.steps = kSkip;
  if (entry.tile >= 0)
    work_tile.assign(problem, tile, entry.sequence, entry.head, entry.head / problem.group(),
                     entry.tiles - 1 - entry.tile);
  return work_tile;
}

}  // namespace ridgeline::ops::attention
