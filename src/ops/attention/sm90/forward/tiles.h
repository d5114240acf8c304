// The tile shapes that the forward kernel is compiled for.
#pragma once

#include <array>
#include <cstdint>

#include "ops/attention/sm90/pipeline_layout.h"
#include "ops/attention/tiled/forward_work_tile.h"
#include "ops/attention/tiled/transposed_values.h"

namespace ridgeline::ops::attention::sm90::forward {

// Each has a map, a pipeline and a producer warp, in this order.
enum Input : std::uint8_t { kQ, kK, kV, kInputs };

struct Tile {
  int consumers;  // warpgroups
  int keys;       // in one step
  int dim;
  int v_dim;
  int q_stages;
  int kv_stages;
  Scoring scoring = Scoring::plain;
  bool fp8 = false;

  RIDGELINE_HOST_DEVICE constexpr bool general() const { return scoring == Scoring::general; }
  // Pages take longer to ask for, so they need a third stage more than their queries need a second.
  constexpr bool is_for_pages() const { return kv_stages == 3; }
  RIDGELINE_HOST_DEVICE constexpr int queries() const { return kGroupRows * consumers; }
  RIDGELINE_HOST_DEVICE constexpr int threads() const { return 128 * (consumers + 1); }
  RIDGELINE_HOST_DEVICE constexpr ForwardTiling tiling() const { return {queries(), keys, fp8, scoring}; }

  // fp8 values come transposed, with a line for each column.
  RIDGELINE_HOST_DEVICE constexpr PipelineLayout pipeline(Input input) const {
    const int line_bytes = fp8 ? dim : kLineBytes;
    const int boxes = fp8 ? 1 : 2 * dim / kLineBytes;
    const PipelineLayout q{0, 0, q_stages, queries(), boxes, line_bytes};
    const PipelineLayout k = q.next(kv_stages, keys, boxes, line_bytes);
    return input == kQ ? q : input == kK ? k : k.next(kv_stages, fp8 ? dim : keys, fp8 ? 1 : 2 * v_dim / kLineBytes);
  }

  // In fp8 the pipelines are followed by promoted accumulators.
  RIDGELINE_HOST_DEVICE constexpr int shared_bytes() const {
    return pipeline(kV).end() + (fp8 ? 4 * queries() * dim : 0);
  }
};

static_assert(kFp8Keys == kLineBytes);

constexpr auto kTiles = std::to_array<Tile>({
    {2, 128, 64, 64, 2, 4},
    {3, 128, 64, 64, 2, 4},
    {2, 128, 128, 128, 2, 2},
    {2, 128, 128, 128, 1, 3},
    {2, 128, 192, 128, 1, 2},
    {2, 64, 256, 256, 1, 2},
    {2, kFp8Keys, 64, 64, 2, 4, Scoring::plain, true},
    {3, kFp8Keys, 64, 64, 2, 4, Scoring::plain, true},
    {2, kFp8Keys, 128, 128, 2, 4, Scoring::plain, true},
    {3, 128, 64, 64, 2, 4, Scoring::capped},
    {2, 128, 128, 128, 2, 2, Scoring::capped},
    {2, 80, 256, 256, 1, 2, Scoring::capped},
    {2, 128, 64, 64, 2, 4, Scoring::general},
    {2, 128, 128, 128, 2, 2, Scoring::general},
    {2, 64, 256, 256, 1, 2, Scoring::general},
});

}  // namespace ridgeline::ops::attention::sm90::forward
