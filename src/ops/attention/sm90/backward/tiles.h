// The tile shapes that the backward kernel is compiled for.
#pragma once

#include <array>
#include <cstdint>

#include "ops/attention/sm90/pipeline_layout.h"
#include "ops/attention/tiled/backward_work_tile.h"
#include "ops/attention/tiled/forward_work_tile.h"

namespace ridgeline::ops::attention::sm90::backward {

// The first kInputs have maps. The consumers hand each other something in kShared: the scores' gradients, or in a wide
// tile the weights.
enum Pipeline : std::uint8_t { kQ, kDout, kK, kV, kInputs, kShared = kInputs, kFirstDq };

constexpr int kConsumers = 2;  // warpgroups
constexpr int kThreads = 128 * (kConsumers + 1);

// A piece of dq is a warpgroup's accumulators.
constexpr int kPieceFloats = kPieceSide * kPieceSide;
constexpr int kPieceBytes = 4 * kPieceFloats;

struct Tile {
  int dim;
  int v_dim;
  int q_stages;
  int dout_stages;
  int k_stages;
  Scoring scoring = Scoring::plain;
  int held_boxes = 0;  // of v, and in a wide tile of k too, in registers

  RIDGELINE_HOST_DEVICE constexpr bool general() const { return scoring == Scoring::general; }

  // A consumer has no registers for both dk and dv of a wide head. So one takes each, and dq has a kernel of its own.
  RIDGELINE_HOST_DEVICE constexpr bool wide() const { return dim > 128; }

  RIDGELINE_HOST_DEVICE constexpr int keys() const { return wide() ? kGroupRows : kGroupRows * kConsumers; }
  RIDGELINE_HOST_DEVICE constexpr int queries() const {
    return dim == kPieceSide ? kConsumers * kPieceSide : kPieceSide;
  }
  RIDGELINE_HOST_DEVICE constexpr BackwardTiling tiling() const {
    return {keys(), queries(), dim, 4, scoring, kSectionTiles, wide() ? DqSums::none : DqSums::started_in_turn};
  }

  // A block's pieces lie side by side, or else one below the other.
  RIDGELINE_HOST_DEVICE constexpr int piece_row(int piece) const { return dim == kPieceSide ? piece : 0; }
  RIDGELINE_HOST_DEVICE constexpr int piece_column(int piece) const { return dim == kPieceSide ? 0 : piece; }

  // A consumer's pipeline for dq is kFirstDq + its index.
  RIDGELINE_HOST_DEVICE constexpr PipelineLayout pipeline(int index) const {
    PipelineLayout layout{kQ, 0, q_stages, queries(), 2 * dim / kLineBytes};
    if (index >= kDout) layout = layout.next(dout_stages, queries(), 2 * v_dim / kLineBytes);
    if (index >= kK) layout = layout.next(k_stages, keys(), 2 * dim / kLineBytes);
    if (index >= kV) layout = layout.next(1, keys(), 2 * v_dim / kLineBytes);
    if (index >= kShared) layout = layout.next(2, keys(), (wide() ? 4 : 2) * queries() / kLineBytes);
    for (int i = kFirstDq; i <= index; ++i) layout = layout.next(1, kPieceBytes / kLineBytes, 1);
    return layout;
  }

  // Each stage of dout comes with its queries' two arrays of terms.
  RIDGELINE_HOST_DEVICE constexpr int terms_offset() const {
    return pipeline(wide() ? kShared : kFirstDq + kConsumers - 1).end();
  }
  RIDGELINE_HOST_DEVICE constexpr int term_bytes() const { return 4 * queries(); }
  RIDGELINE_HOST_DEVICE constexpr int shared_bytes() const { return terms_offset() + (dout_stages * 2 * term_bytes()); }

  // The kernel for a wide tile's dq. Each consumer has a stage of q and of dout to itself.
  RIDGELINE_HOST_DEVICE constexpr ForwardTiling dq_tiling() const {
    return {kConsumers * kGroupRows, keys(), /*transposes_values=*/false, scoring};
  }
  RIDGELINE_HOST_DEVICE constexpr PipelineLayout dq_pipeline(int index) const {
    PipelineLayout layout{kQ, 0, kConsumers, kGroupRows, 2 * dim / kLineBytes};
    if (index >= kDout) layout = layout.next(kConsumers, kGroupRows, 2 * v_dim / kLineBytes);
    if (index >= kK) layout = layout.next(q_stages, keys(), 2 * dim / kLineBytes);
    if (index >= kV) layout = layout.next(dq_is_full() ? 1 : dout_stages, keys(), 2 * v_dim / kLineBytes);
    return layout;
  }
  RIDGELINE_HOST_DEVICE constexpr int dq_held_boxes() const {  // of dout
    return general() ? 0 : dq_is_full() ? 1 : 2;
  }
  // Of both shared memory and registers.
  RIDGELINE_HOST_DEVICE constexpr bool dq_is_full() const { return v_dim > 128; }
};

constexpr auto kTiles = std::to_array<Tile>({
    {64, 64, 3, 2, 2},
    {128, 128, 2, 2, 2, Scoring::plain, 1},
    {192, 128, 3, 3, 1, Scoring::plain, 3},
    {256, 256, 2, 2, 1, Scoring::plain, 2},
    {64, 64, 3, 2, 2, Scoring::capped},
    {128, 128, 2, 2, 2, Scoring::capped},
    {256, 256, 2, 2, 1, Scoring::capped, 2},
    {64, 64, 3, 2, 2, Scoring::general},
    {128, 128, 2, 2, 2, Scoring::general},
    {256, 256, 2, 2, 1, Scoring::general},
});

}  // namespace ridgeline::ops::attention::sm90::backward
