// The backward kernels' work tiles, and the order in which they add to dq.
#pragma once

#include <algorithm>

#include "ops/attention/tiled/step_lists.h"
#include "ops/attention/tiled/work_tile_list.h"
#include "runtime/divisor.h"

namespace ridgeline::ops::attention {

constexpr int kPieceSide = 64;

// How dq's sums in scratch begin.
enum class DqSums : std::uint8_t {
  cleared,          // by the pass before the kernel
  started_in_turn,  // the work tile with the first turn at a piece stores it, and the others wait for that
  none,             // a second kernel works dq out
};

struct BackwardTiling {
  int keys;     // in a work tile
  int queries;  // in one step, and in a block of scratch
  int dim;
  int vector_floats;  // how many of a thread's sums of dq lie together in scratch: 1 or 4
  Scoring scoring;
  int section_tiles = kSectionTiles;
  DqSums dq_sums = DqSums::cleared;

  RIDGELINE_HOST_DEVICE constexpr bool sums_dq() const { return dq_sums != DqSums::none; }
  MaskTiling of_mask() const { return {queries, keys, /*backward=*/true}; }

  // Registers hold up to 128 columns of dk and dv beside dq. A wider head is done in slices, each of which works out
  // the scores.
  RIDGELINE_HOST_DEVICE constexpr int slice_columns() const { return dim < 128 || !sums_dq() ? dim : 128; }
  RIDGELINE_HOST_DEVICE constexpr int slices() const { return dim / slice_columns(); }

  // dq is summed in fp32 scratch. A block is cut into pieces of 64 columns, which go row by row. A piece is laid out as
  // the registers of a warp for each 16 of its rows: [vectors of a thread, threads, vector_floats].
  RIDGELINE_HOST_DEVICE constexpr int piece_rows() const { return queries < kPieceSide ? queries : kPieceSide; }
  RIDGELINE_HOST_DEVICE constexpr int piece_threads() const { return 2 * piece_rows(); }
  RIDGELINE_HOST_DEVICE constexpr int piece_floats() const { return piece_rows() * kPieceSide; }
  RIDGELINE_HOST_DEVICE constexpr int pieces_across() const { return dim / kPieceSide; }
  RIDGELINE_HOST_DEVICE constexpr int block_pieces() const {
    return sums_dq() ? queries / piece_rows() * pieces_across() : 0;
  }
};

// A tile of keys. It has a step for each block of queries that sees it and each head that shares it. Steps count down,
// so that work tiles under a causal mask reach a block together.
struct alignas(16) BackwardWorkTile {
  Sequence sequence;
  int steps;  // may be zero
  int kv_head;
  int first_key;
  int slice;
  int first_query;
  int first_block;  // that query's, in scratch
  int first_entry;  // of its list of steps
};

struct BackwardStep {
  int head;
  int query;
  int block;  // in scratch, among those of all heads

  // Scratch has `blocks` blocks of `queries` for each head.
  RIDGELINE_HOST_DEVICE static BackwardStep of(const BackwardWorkTile& work_tile, int index, const Divisor& group,
                                               int queries, int blocks) {
    const auto [block, member] = group.divide(index);
    const int head = (work_tile.kv_head * group.value()) + member;
    return {head, work_tile.first_query + (block * queries), (head * blocks) + work_tile.first_block + block};
  }
};

// Early keys are seen by the most queries, so they come first. Shared heads make few and long work tiles, whose last
// section needs two waves to end evenly.
inline TileOrder tile_order(const Problem& problem, const BackwardTiling& tile) {
  return {problem.sequences.key_blocks(tile.keys), problem.kv_heads * tile.slices(),
          problem.heads > problem.kv_heads ? tile.section_tiles * 4 / 3 : tile.section_tiles};
}

RIDGELINE_HOST_DEVICE BackwardWorkTile listed_work_tile(const Problem& problem, const BackwardTiling& tile,
                                                        const TileOrder::Entry& entry, const StepLists& lists = {}) {
  BackwardWorkTile work_tile{};
  work_tile.steps = kSkip;
  if (entry.tile < 0) return work_tile;
  const Sequence sequence = problem.sequences.at(entry.sequence);
  const int first_key = entry.tile * tile.keys;
  const KeyRange seeing = sequence.mask.transposed(sequence.queries)
                              .seen_by_any(first_key, std::min(first_key + tile.keys, sequence.mask.keys) - 1);
  const int first = lists.present() ? 0 : seeing.begin / tile.queries;
  const int first_entry = lists.first(entry.sequence, entry.head / tile.slices(), entry.tile);
  const int blocks = seeing.end > seeing.begin ? ceil_div(seeing.end, tile.queries) - first : 0;
  return {sequence,
          lists.present() ? lists.count(first_entry) : blocks * problem.group(),
          entry.head / tile.slices(),
          first_key,
          entry.head % tile.slices(),
          first * tile.queries,
          problem.sequences.query_blocks(tile.queries).first(entry.sequence) + first,
          first_entry};
}

// How many work tiles have a turn at the block of queries from `query` before this one. They are those with earlier
// keys, which were all drawn before it, so none waits for a work tile that has not started.
RIDGELINE_HOST_DEVICE int turn_at(const BackwardWorkTile& work_tile, const BackwardTiling& tile, int query) {
  return (work_tile.first_key / tile.keys) - (work_tile.sequence.mask.first_key(query) / tile.keys);
}

}  // namespace ridgeline::ops::attention
