// Chooses how the shallow kernel runs a problem. Pure host code.
#pragma once

#include <cstdint>
#include <ostream>
#include <vector>

#include "ops/matmul/problem.h"
#include "runtime/device_facts.h"

namespace ridgeline::ops::matmul::shallow {

constexpr int kStepDepth = 16;  // of one mma.sync
constexpr int kMaxSteps = 4;
constexpr int kSectorElements = 16;
constexpr int kGroupColumns = 32;  // that a warp finishes at a time
constexpr int kMaxColumns = 128;   // of a tile
constexpr int kTileRows = 128;

// Rows that are kSectorElements apart start equally far into a sector, and a warp takes 16 of them. So a tile is every
// other 8 rows of a band of twice its height.
RIDGELINE_HOST_DEVICE constexpr int first_row_of(int tile) { return (tile / 2 * 2 * kTileRows) + (tile % 2 * 8); }
RIDGELINE_HOST_DEVICE constexpr int row_in_tile(int line) { return line + (line & ~7); }
constexpr std::int64_t row_tiles_of(std::int64_t m) { return 2 * ceil_div(m, 2 * kTileRows); }

// All that a plan depends on.
struct Shape {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batches = 1;
  int largest_shift = 0;  // of a row's start into a sector, in elements
  bool a_in_vectors = false;
  bool b_in_vectors = false;
};

// Of a problem whose output is row-major.
Shape shape_of(const Problem& problem);

struct Plan {
  int columns = 0;
  int column_tiles = 0;
  int blocks = 0;
  bool prefetches = false;
  double clocks = 0;  // estimated
};

std::ostream& operator<<(std::ostream& stream, const Plan& plan);

constexpr int blocks_per_sm(int steps) { return steps == 1 ? 4 : steps == 2 ? 3 : 2; }

// The quickest comes first. Empty if the kernel cannot run the problem.
std::vector<Plan> plans_for(const Problem& problem, const DeviceFacts& device);

}  // namespace ridgeline::ops::matmul::shallow
