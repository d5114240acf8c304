// Chooses how the cp.async kernel runs a problem. Pure host code.
#pragma once

#include <cstdint>
#include <optional>
#include <ostream>

#include "kernel/scheduler/static_schedule.h"
#include "ops/matmul/problem.h"
#include "ops/matmul/sm80/tiles.h"
#include "runtime/device_facts.h"

namespace ridgeline::ops::matmul::sm80 {

// All that a plan depends on.
struct Shape {
  Math math = Math::fp16;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Batch batch = {1, 1};
  bool exact = true;  // matters for fp8
  bool may_split = true;
};

Shape shape_of(const Problem& problem);

struct Plan {
  Tile tile;
  int splits;      // of k; a second kernel adds the parts
  int work_count;  // a block each
  int blocks_per_sm;
  int band;  // in tiles
  Size size = Size::large;
  Sharing sharing = {};  // only in Hopper's fp64 kernel
};

std::ostream& operator<<(std::ostream& stream, const Plan& plan);

// With k in one part. Empty if the tile cannot run the shape.
std::optional<Plan> plan_for_tile(const Shape& shape, const Tile& tile, const DeviceFacts& device);

// The plan of least estimated time, for one size of tile or any. Empty if there is none.
std::optional<Plan> best_plan(const Shape& shape, const DeviceFacts& device, std::optional<Size> size = {});

Schedule schedule_of(const Shape& shape, const Plan& plan);

}  // namespace ridgeline::ops::matmul::sm80
