// Chooses how the skinny kernel runs a problem. Pure host code.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <ostream>
#include <vector>

#include "ops/matmul/skinny/staging.h"
#include "runtime/device_facts.h"

namespace ridgeline::ops::matmul::skinny {

// All that a plan depends on.
struct Shape {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batches = 1;
  Lines a = {};
  Lines b = {};

  bool operator==(const Shape&) const = default;
};

// The problem or its transpose, whichever the kernel runs better.
Problem oriented(const Problem& problem);

// Empty if an operand is contiguous in neither direction.
std::optional<Shape> shape_of(const Problem& problem);

struct Choice {
  std::size_t warp_tile = 0;  // in kWarpTiles
  int rows = 0;               // of a block's tile; the warps that it leaves over share k
  int columns = 0;
  int splits = 1;  // of k, over blocks; a second kernel adds the parts
};

struct Plan : Choice {
  int blocks = 0;
  int k_warps = 0;
  int split_depth = 0;
  int stage_depth = 0;
  Staging a = {};
  Staging b = {};
  int shared_bytes = 0;
  double clocks = 0;  // estimated
};

std::ostream& operator<<(std::ostream& stream, const Plan& plan);

// Every plan worth considering.
std::vector<Plan> plans_for(const Shape& shape, const DeviceFacts& device);

// The plan of least estimated time. Empty if there is none.
std::optional<Plan> best_plan(const Shape& shape, const DeviceFacts& device);

}  // namespace ridgeline::ops::matmul::skinny
