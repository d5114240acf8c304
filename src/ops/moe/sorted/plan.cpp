#include "ops/moe/sorted/plan.h"

#include <cmath>

namespace ridgeline::ops::moe {
namespace {

float hidden_scale_for(const Swiglu& swiglu) {
  constexpr float kLargestE4m3 = 448;
  constexpr float kDeepestSilu = 0.28F;
  const float bound =
      std::max(swiglu.limit, kDeepestSilu / swiglu.alpha) * (swiglu.limit + std::abs(swiglu.linear_offset));
  return bound <= kLargestE4m3 ? bound / kLargestE4m3 : 0;
}

}  // namespace

Plan plan_for(const Problem& problem, int most_tile_rows) {
  // Room for an expert twice as busy as the mean. Any more would only leave fewer stages of weights in flight.
  constexpr int kSpareRows = 16;
  const int busiest = std::min((2 * mean_rows_of_an_expert(problem)) + kSpareRows, problem.tokens);
  const int tile_rows = std::min(round_up(busiest, kRowsStep), most_tile_rows);
  const int busy_experts = std::min(problem.w1.experts, problem.slots());
  return {.tile_rows = tile_rows,
          .rows = round_up(problem.slots() + (busy_experts * (kSwizzleRows - 1)), kSwizzleRows),
          .tiles = busy_experts + (problem.slots() / tile_rows),
          .hidden_scale = hidden_scale_for(problem.swiglu)};
}

}  // namespace ridgeline::ops::moe
