// A GEMV streams weights at the rate of memory, for a few tokens. Its work comes in units of 8 or 16 pairs of rows, and
// a block's warps take turns at the steps along k.
#pragma once

#include <algorithm>

#include "runtime/portable.h"

namespace ridgeline::gemm {

constexpr int kGemvWarps = 8;
constexpr int kGemvThreads = 32 * kGemvWarps;
// With one, the blocks that start early could crowd onto some SMs and leave others idle.
constexpr int kGemvBlocksPerSm = 2;
constexpr int kMaxGemvDepth = 2;
constexpr int kGemvStep = 64;  // columns
constexpr int kStripPairs = 8;
constexpr int kTileTokens = 8;

struct GemvTile {
  int strips;  // of a unit

  int stages;  // of each warp's own pipeline
  int strip_bytes = 2 * kStripPairs * kGemvStep * 2;
  int depth = 1;  // steps in a stage

  RIDGELINE_HOST_DEVICE constexpr int pairs() const { return strips * kStripPairs; }
  RIDGELINE_HOST_DEVICE constexpr int stage_bytes() const { return depth * strips * strip_bytes; }
  RIDGELINE_HOST_DEVICE constexpr int pipeline_bytes() const { return kGemvWarps * stages * stage_bytes(); }
};

// Shared memory holds the pipelines, the warps' partial results, and then any rows of activations.
struct GemvPlan {
  int units;
  int block_units;
  int group;        // of units, between two meetings of a block's warps
  int group_items;  // an item is a pair of rows for one token, and a thread finishes one
  int rows_offset;

  // Memory is the limit, and not the SMs, so it takes fewer blocks if their shares are then equal.
  static GemvPlan of(const GemvTile& tile, int units, int tokens, int most_blocks) {
    const int block_units = ceil_div(units, std::max(most_blocks, 1));
    const int group = std::min(kGemvThreads / (tile.pairs() * tokens), block_units);
    const int items = group * tile.pairs() * tokens;
    return {units, block_units, group, items, tile.pipeline_bytes() + (kGemvWarps * items * 8)};
  }

  int blocks() const { return ceil_div(units, block_units); }
};

// Whole stages, and then enough that two tokens' vectors lie in different banks.
RIDGELINE_HOST_DEVICE constexpr int staged_row_bytes(int columns) {
  return (2 * round_up(columns, kMaxGemvDepth * kGemvStep)) + 64;
}

}  // namespace ridgeline::gemm
