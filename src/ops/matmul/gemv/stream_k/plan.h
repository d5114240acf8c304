// How linear layers are shared out for more tokens than the GEMV suits. Their tiles' steps along k are laid end to end,
// and each block takes an equal run. None of it depends on the tokens, so neither does the order of any sum.
#pragma once

#include "ops/matmul/gemv/problem.h"

namespace ridgeline::ops::matmul::gemv {

constexpr int kTileRows = 128;
constexpr int kBoxColumns = 64;  // of x; a step has a line of weights, which may hold more
constexpr int kFewestSteps = 4;  // of a block

// The warps that share 16 rows. Widening needs more warps to hide its latencies, so two take half of each line.
RIDGELINE_HOST_DEVICE constexpr int halves_of(Format format) { return format == Format::plain ? 1 : 2; }

struct StreamPlan {
  int first_tiles[kMaxLayers + 1];  // of each layer, and then their count
  int steps;                        // of a tile
  int block_steps;

  static StreamPlan of(const Problem& problem, int most_blocks) {
    StreamPlan plan{.first_tiles = {},
                    .steps = ceil_div(problem.columns, kBoxColumns * packing_of(problem.format)),
                    .block_steps = 0};
    for (int i = 0; i < kMaxLayers; ++i)
      plan.first_tiles[i + 1] = plan.first_tiles[i] + ceil_div(problem.layers[i].rows, kTileRows);
    plan.block_steps = std::max(ceil_div(plan.all_steps(), most_blocks), kFewestSteps);
    return plan;
  }

  RIDGELINE_HOST_DEVICE int all_steps() const { return first_tiles[kMaxLayers] * steps; }
  RIDGELINE_HOST_DEVICE int blocks() const { return ceil_div(all_steps(), block_steps); }
  RIDGELINE_HOST_DEVICE int layer_of(int tile) const {
    return (tile >= first_tiles[1] ? 1 : 0) + (tile >= first_tiles[2] ? 1 : 0);
  }

  // A block leaves its sums for a tile in slot block + tile.
  RIDGELINE_HOST_DEVICE int slots() const { return blocks() + first_tiles[kMaxLayers]; }
  RIDGELINE_HOST_DEVICE int first_slot(int tile) const { return (tile * steps / block_steps) + tile; }
  RIDGELINE_HOST_DEVICE int last_slot(int tile) const { return ((((tile + 1) * steps) - 1) / block_steps) + tile; }
};

}  // namespace ridgeline::ops::matmul::gemv
