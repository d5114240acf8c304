// Which block of the persistent kernel takes which queries.
#pragma once

#include <algorithm>

#include "ops/attention/sm90/forward/tiles.h"
#include "ops/attention/tiled/forward_work_tile.h"
#include "runtime/divisor.h"

namespace ridgeline::ops::attention::sm90::forward {

using WorkTile = ForwardWorkTile;

// For sequences of one length, where it saves the kernel that would list the work tiles. Blocks take entries in turn,
// head after head, so that those in flight share their keys in L2. Under a causal mask an entry is a late tile and then
// an early one, which together cost the same as any other such pair.
class FixedSchedule {
 public:
  FixedSchedule() = default;
  FixedSchedule(const Problem& problem, const Tile& tile, int sm_count)
      : heads_(problem.heads),
        group_(problem.group()),
        tiles_(ceil_div(problem.sequences.queries.length, tile.queries())) {
    const Sequence sequence = problem.sequences.at(0);
    const int matrices = problem.sequences.count * problem.heads;
    const bool triangular =
        sequence.mask.end_key(0) < sequence.mask.keys && sequence.mask.first_key(sequence.queries - 1) == 0;
    paired_ = (triangular || problem.modifiers.has_mask()) && matrices * tiles_ > sm_count;
    per_head_ = Divisor(paired_ ? ceil_div(tiles_, 2) : tiles_);
    entries_ = matrices * per_head_.value();
    blocks_ = std::min(entries_, sm_count);
  }

  RIDGELINE_HOST_DEVICE int blocks() const { return blocks_; }

  // Calls visit(sequence, head, kv_head, tile) for each of the block's work tiles, of which there is at least one.
  template <class Visit>
  RIDGELINE_HOST_DEVICE void for_each_work_tile(int block, Visit visit) const {
    int entry = block;
    bool second = false;
    do {
      const auto [matrix, place] = per_head_.divide(entry);
      const auto [sequence, head] = heads_.divide(matrix);
      const int late = tiles_ - 1 - place;
      visit(sequence, head, group_.divide(head).quotient, second ? place : late);
      second = paired_ && !second && place < late;
      if (!second) entry += blocks_;
    } while (entry < entries_);
  }

 private:
  Divisor heads_;
  Divisor group_;
  Divisor per_head_;
  int tiles_ = 0;
  int entries_ = 0;
  int blocks_ = 0;
  bool paired_ = false;
};

}  // namespace ridgeline::ops::attention::sm90::forward
