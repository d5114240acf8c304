// The dense wgmma kernel, with a scheduler that reads the spans.
//
// TMA clips each group at its end. A ragged tensor's map has a further dimension with its rows' stride, and starts
// `rows` rows early. Row r of a group is then at (rows - size + r, end), which leaves the map just where the group
// ends.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "ops/matmul/grouped/spans.h"
#include "ops/matmul/sm90/parameters.h"
#include "ops/matmul/sm90/plan.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::matmul::grouped {

constexpr std::size_t place_of_tile(int rows, int columns) {
  const auto is_it = [=](const sm90::Tile& tile) { return tile.rows == rows && tile.columns == columns; };
  return static_cast<std::size_t>(std::ranges::find_if(sm90::kTiles, is_it) - sm90::kTiles.begin());
}

inline constexpr std::array kHopperTiles{place_of_tile(256, 128), place_of_tile(192, 192), place_of_tile(128, 256)};

constexpr sm90::Tile hopper_tile(std::size_t index) { return sm90::kTiles[kHopperTiles[index]]; }

struct HopperParameters {
  sm90::Parameters dense;
  Spans spans;
  int rows;
};

// The dense work tile, in the coordinates of ragged maps. The output's map is ragged only along m, and has groups only
// along k. A short sum is padded to fill the pipeline, which the first consumer's lead relies on.
RIDGELINE_HOST_DEVICE WorkTile within(WorkTile tile, Span span, const HopperParameters& parameters, bool for_output) {
  const bool along_k = parameters.spans.tile_rows == 0;
  const int size = span.end - span.begin;
  if (along_k) {
    const int steps = ceil_div(size, sm90::kBoxSide);
    tile.first_step = parameters.rows - size;
    tile.steps = steps > parameters.dense.stages ? steps : parameters.dense.stages;
  } else {
    tile.row = parameters.rows - size;
  }
  tile.inner_batch = for_output && along_k ? 0 : span.end;
  tile.outer_batch = for_output && !along_k ? 0 : span.group;
  return tile;
}

struct HopperPlan {
  matmul::Problem ragged;
  sm90::Shape shape;
  sm90::Plan plan;
};

std::optional<HopperPlan> plan_for_hopper(const Problem& problem, const DeviceFacts& device, std::size_t index);

Objection why_not_sm90(const Problem& problem, const DeviceFacts& device, std::size_t index);
void run_sm90(const Problem& problem, const Call& call, std::size_t index);

using HopperKernel = void (*)(HopperParameters);
HopperKernel hopper_instance(std::size_t index);

}  // namespace ridgeline::ops::matmul::grouped
