// Plans a GEMM whose epilogue is sliced. Pure host code.
#pragma once

#include "ops/matmul/sm90/plan.h"

namespace ridgeline::ops::matmul::sm90 {

constexpr std::size_t kSlicedTile = place_of_tile(256, 128);
// Where rows are gathered. They cannot be multicast, so a pair of blocks divides them, and shares b.
constexpr std::size_t kWideSlicedTile = place_of_tile(128, 256);

// Such an epilogue sees each output once, and has no split of k.
inline Shape for_slices(Shape shape) {
  shape.sliced = true;
  shape.may_split = false;
  return shape;
}

inline bool can_slice(const Shape& shape, const std::optional<Plan>& plan) {
  return plan && shape.copied_bytes == 0 && shape.a.k_major && shape.steps > 0;
}

// Empty where another tile would gain more than the fusion does.
inline std::optional<Plan> sliced_plan(const Shape& shape, const DeviceFacts& device) {
  const std::optional<Plan> plan = best_plan(for_slices(shape), device, kSlicedTile);
  // A single wave has nothing to hide its slices behind.
  if (!can_slice(shape, plan) || plan->work_count == plan->clusters) return std::nullopt;
  constexpr double kOutputsInAClock = 400;  // of the pass over memory that it replaces
  const double saved = shape.outputs() / kOutputsInAClock;
  return plan->clocks - saved <= best_plan(shape, device).value_or(*plan).clocks ? plan : std::nullopt;
}

}  // namespace ridgeline::ops::matmul::sm90
