// What a problem does to its scores besides scaling them, in attention and in decoding.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "harness/workloads/layout.h"

namespace ridgeline::workloads {

// What a mask hides. Tiles are 192 queries by 128 keys, and heads and sequences differ in which are hidden.
enum class Hidden : std::uint8_t {
  nothing,
  scattered,  // a third of the scores
  few,        // so that a tile has one or two
  most,       // all but as few
  tiles,      // in diagonals, between tiles that are clear and tiles that are scattered
  rows,       // some single queries, and every other row of tiles
  columns,    // every other column of tiles
  padding,    // the later keys and the first ones, as in a batch that is padded on the left
  everything,
};

// What a mask that is added holds where it hides.
enum class Penalty : std::uint8_t { infinite, billion, lowest };

struct MaskSpec {
  DType dtype = DType::uint8;
  std::string spans = "bhqk";  // of batch, heads, queries and keys; it broadcasts along the others
  Hidden hidden = Hidden::scattered;
  Penalty penalty = Penalty::infinite;
  bool expanded = false;  // it broadcasts by strides of zero, and not by extents that are one or missing
  bool frozen = false;    // no dmask is asked for, even if it can have one
  Layout layout = {};

  bool added() const { return dtype != DType::uint8; }
};

struct ScoreSpec {
  std::optional<std::int64_t> window_left = {};
  std::optional<std::int64_t> window_right = {};
  std::optional<float> softcap = {};
  std::optional<double> alibi = {};  // the mean slope
  bool slopes_each_sequence = false;
  std::optional<MaskSpec> mask = {};
  float dropout = 0;
};

// Each part starts with a comma.
std::string text_of(const ScoreSpec& spec);

}  // namespace ridgeline::workloads
