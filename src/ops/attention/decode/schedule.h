// How the split kernel shares keys among its warps, given lengths that only the device knows.
//
// The sequences' tiles of keys are laid end to end, and each split takes an equal share of that line. A split
// has a warp for each KV head and each 16 of its query rows, so its warps read the same pages at about the same time.
// Where a sequence lies in several shares, each of their splits leaves a partial result, and a second kernel
// merges them in a fixed order.
#pragma once

#include <algorithm>

#include "ops/attention/mask.h"
#include "runtime/portable.h"

namespace ridgeline::ops::attention::decode {

// What it costs to start and finish a sequence, in tiles. This much of the line is left empty before each.
constexpr int kSequenceCost = 3;
// A smaller share would cost more to merge than it saves.
constexpr int kSmallestShare = kSequenceCost + 1;

struct TileRange {
  int first;
  int count;

  // Tiles start at multiples of their size, so that they meet as few pages as they can.
  RIDGELINE_HOST_DEVICE static constexpr TileRange covering(KeyRange keys, int tile_keys) {
    return {keys.begin / tile_keys, ceil_div(keys.end, tile_keys) - (keys.begin / tile_keys)};
  }

  // A sequence without keys still needs a split to write its result.
  RIDGELINE_HOST_DEVICE constexpr int places() const { return std::max(count, 1); }
  RIDGELINE_HOST_DEVICE constexpr int cost() const { return kSequenceCost + places(); }
  RIDGELINE_HOST_DEVICE constexpr int cost_in(int granule) const { return (cost() + granule - 1) & -granule; }
};

// The splits that share a sequence.
struct SplitRange {
  int sequence;
  int first_split;
  int splits;

  RIDGELINE_HOST_DEVICE constexpr bool includes(int split) const {
    return split >= first_split && split < first_split + splits;
  }

  // A split has two slots for partial results: for the sequence that runs into its share, and the one that runs out.
  RIDGELINE_HOST_DEVICE constexpr int slot_of(int split) const { return (2 * split) + (split == first_split ? 1 : 0); }
};

// `start` is a sequence's place on the line: the cost of those before it.
class Shares {
 public:
  RIDGELINE_HOST_DEVICE constexpr Shares(int total_cost, int splits, int least = kSmallestShare)
      : size_(std::max(ceil_div(total_cost, splits), least)) {}

  RIDGELINE_HOST_DEVICE constexpr int begin(int split) const { return split * size_; }
  RIDGELINE_HOST_DEVICE constexpr int end(int split) const { return begin(split + 1); }

  RIDGELINE_HOST_DEVICE constexpr SplitRange range(int sequence, int start, TileRange tiles) const {
    const int first_split = (start + kSequenceCost) / size_;
    return {sequence, first_split, ((start + tiles.cost() - 1) / size_) - first_split + 1};
  }

  // For a split that the sequence's range includes.
  RIDGELINE_HOST_DEVICE constexpr TileRange tiles_of(int split, int start, TileRange tiles) const {
    const int skipped = std::max(begin(split) - start - kSequenceCost, 0);
    return {tiles.first + skipped, std::min(end(split) - start - kSequenceCost, tiles.count) - skipped};
  }

 private:
  int size_;
};

// A sequence's splits also share the merging, so that however many they are, each reads about one partial
// result's worth. Each takes some of the result's vectors, and gives each vector as many lanes as it can spare.
struct MergeShare {
  int begin;
  int end;
  int lanes = 1;  // a power of two, within a warp

  RIDGELINE_HOST_DEVICE constexpr MergeShare(const SplitRange& range, int split, int vectors, int threads)
      : begin((split - range.first_split) * ceil_div(vectors, range.splits)),
        end(std::min(begin + ceil_div(vectors, range.splits), vectors)) {
    while (lanes < 32 && lanes < range.splits && 2 * lanes * (end - begin) <= threads) lanes *= 2;
  }
};

}  // namespace ridgeline::ops::attention::decode
