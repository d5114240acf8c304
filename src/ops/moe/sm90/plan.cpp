#include "ops/moe/sm90/plan.h"

#include <cmath>

namespace ridgeline::ops::moe::sm90 {
namespace {

float hidden_scale_for(const Swiglu& swiglu) {
  constexpr float kLargestE4m3 = 448;
  constexpr float kDeepestSilu = 0.28F;
  const float bound =
      std::max(swiglu.limit, kDeepestSilu / swiglu.alpha) * (swiglu.limit + std::abs(swiglu.linear_offset));
  return bound <= kLargestE4m3 ? bound / kLargestE4m3 : 0;
}

}  // namespace

int Plan::ring_bytes(Encoding encoding, const DeviceFacts& device) const {
  const int reserved = device.shared_bytes_per_sm - device.shared_bytes_per_block;
  return (device.shared_bytes_per_sm / blocks_per_sm(encoding)) - reserved - kStaticSharedBytes;
}

Plan plan_for(const Problem& problem) {
  // Room for an expert twice as busy as the mean. Any more would only leave fewer stages of weights in flight.
  const int mean = ceil_div(problem.slots(), problem.w1.experts);
  const bool narrow = is_packed(problem.w1.encoding) && mean <= kNarrowTileRows * 3 / 4;
  const int tile_rows = std::min(round_up(std::min((2 * mean) + kRowsStep, problem.tokens), kRowsStep),
                                 narrow ? kNarrowTileRows : kMaxTileRows);
  const int busy_experts = std::min(problem.w1.experts, problem.slots());
  return {.tile_rows = tile_rows,
          .rows = round_up(problem.slots() + (busy_experts * (kSwizzleRows - 1)), kSwizzleRows),
          .tiles = busy_experts + (problem.slots() / tile_rows),
          .hidden_scale = hidden_scale_for(problem.swiglu)};
}

}  // namespace ridgeline::ops::moe::sm90
