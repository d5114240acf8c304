// The tile shapes that the backward kernel is compiled for.
#pragma once

#include <array>
#include <cstdint>

#include "ops/attention/sm90/pipeline_layout.h"
#include "ops/attention/tiled/backward_work_tile.h"

namespace ridgeline::ops::attention::sm90::backward {

// The first kInputs have maps.
enum Pipeline : std::uint8_t { kQ, kDout, kK, kV, kInputs, kDscores = kInputs, kFirstDq };

// A piece of dq is a warpgroup's accumulators.
constexpr int kPieceFloats = kPieceSide * kPieceSide;
constexpr int kPieceBytes = 4 * kPieceFloats;
constexpr int kStepPieces = 2;

struct Tile {
  int consumers;  // warpgroups
  int dim;
  int q_stages;
  int dout_stages;
  int k_stages;
  int v_stages;
  bool general = false;

  RIDGELINE_HOST_DEVICE constexpr int keys() const { return kGroupRows * consumers; }
  RIDGELINE_HOST_DEVICE constexpr int threads() const { return 128 * (consumers + 1); }

  RIDGELINE_HOST_DEVICE constexpr int queries() const {
    return dim == kPieceSide ? kStepPieces * kPieceSide : kPieceSide;
  }
  RIDGELINE_HOST_DEVICE constexpr BackwardTiling tiling() const { return {keys(), queries(), dim, 4, general}; }

  // A block's pieces lie side by side, or else one below the other.
  RIDGELINE_HOST_DEVICE constexpr int piece_row(int piece) const { return dim == kPieceSide ? piece : 0; }
  RIDGELINE_HOST_DEVICE constexpr int piece_column(int piece) const { return dim == kPieceSide ? 0 : piece; }

  // A consumer's pipeline for dq is kFirstDq + its index.
  RIDGELINE_HOST_DEVICE constexpr PipelineLayout pipeline(int index) const {
    const int boxes = 2 * dim / kLineBytes;
    PipelineLayout layout{kQ, 0, q_stages, queries(), boxes};
    if (index >= kDout) layout = layout.next(dout_stages, queries(), boxes);
    if (index >= kK) layout = layout.next(k_stages, keys(), boxes);
    if (index >= kV) layout = layout.next(v_stages, keys(), boxes);
    if (index >= kDscores) layout = layout.next(2, keys(), 2 * queries() / kLineBytes);
    for (int i = kFirstDq; i <= index; ++i) layout = layout.next(1, kPieceBytes / kLineBytes, 1);
    return layout;
  }

  // Each stage of dout comes with its queries' two arrays of terms.
  RIDGELINE_HOST_DEVICE constexpr int terms_offset() const { return pipeline(kFirstDq + consumers - 1).end(); }
  RIDGELINE_HOST_DEVICE constexpr int term_bytes() const { return 4 * queries(); }
  RIDGELINE_HOST_DEVICE constexpr int shared_bytes() const { return terms_offset() + (dout_stages * 2 * term_bytes()); }
};

constexpr auto kTiles = std::to_array<Tile>({
    {2, 64, 3, 2, 2, 1},
    {2, 128, 2, 2, 2, 1},
    {1, 256, 2, 2, 1, 1},
    {2, 64, 3, 2, 2, 1, true},
    {2, 128, 2, 2, 2, 1, true},
    {1, 256, 2, 2, 1, 1, true},
});

}  // namespace ridgeline::ops::attention::sm90::backward
