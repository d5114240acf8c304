// The dense wgmma kernel, with a scheduler that reads the spans.
//
// TMA clips each group, through a ragged map: one with a further dimension that has the rows' own stride.
//   Loads along k: row r of a group is at (r, begin). Its steps end with its last row, and what lies before 0 is zeros.
//   Stores along m: the map starts `rows` rows early, and row r is at (rows - size + r, end), so it ends with the
//   group.
// A map for loads may not start outside its tensor. Along m they need no clipping, since no other row is stored.
#pragma once

#include <array>
#include <optional>

#include "ops/matmul/grouped/spans.h"
#include "ops/matmul/sm90/parameters.h"
#include "ops/matmul/sm90/plan.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::matmul::grouped {

// Along m only the first is used.
inline constexpr std::array kHopperTiles{sm90::place_of_tile(256, 128), sm90::place_of_tile(192, 192)};

constexpr sm90::Tile hopper_tile(std::size_t index) { return sm90::kTiles[kHopperTiles[index]]; }

constexpr int kUnitRows = hopper_tile(0).rows / kUnitsOfATile;  // of a box of a, along m

// Row r of an operand is row tokens[r] of a matrix of 16-bit values.
struct Gather {
  const std::byte* data;
  int pitch;  // bytes
  int columns;
  const int* tokens;
  std::int64_t token_stride;
};

// Empty unless its rows are whole, aligned vectors.
std::optional<Gather> gather_of(const Matrix& matrix, std::int64_t columns, const TensorView& tokens);

struct HopperParameters {
  sm90::Parameters dense;
  Spans spans;
  int rows;
  Gather gather = {};
  bool gathers_b = false;
};

// The dense work tile, in the coordinates of the operands' maps or the output's. A short sum is padded to fill the
// pipeline, which the first consumer's lead relies on. Along m the inner batch, which no operand has, is the span's
// end.
RIDGELINE_HOST_DEVICE WorkTile within(WorkTile tile, Span span, const HopperParameters& parameters, bool for_output) {
  const int size = span.end - span.begin;
  if (parameters.spans.tile_rows == 0) {
    const int steps = ceil_div(size, sm90::kBoxSide);
    tile.steps = steps > parameters.dense.stages ? steps : parameters.dense.stages;
    tile.first_step = size - (tile.steps * sm90::kBoxSide);
    tile.inner_batch = for_output ? 0 : span.begin;
  } else {
    tile.row = for_output ? parameters.rows - size : span.begin;
    tile.inner_batch = span.end;
    tile.outer_batch = for_output ? 0 : span.group;
  }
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

// For a problem along k, one of whose operands is gathered. Returns false, having done nothing, if it cannot.
bool try_gathering(const Problem& problem, const TensorView& tokens, bool gathers_b, const Call& call);

using HopperKernel = void (*)(HopperParameters);
HopperKernel instance_along_m();
HopperKernel instance_along_k(std::size_t index);
HopperKernel gathering_instance();  // along k, with the first tile

}  // namespace ridgeline::ops::matmul::grouped
