// The block-scaled GEMM's tiles, and the choice among them. Pure host code.
//
// Unlike the dense kernel's, a tile is not transposed. A thread then has two rows, and so needs only two
// of x's scales a step. Its width divides the weight's blocks, so it has one of theirs.
#pragma once

#include <array>

#include "kernel/scheduler/static_schedule.h"
#include "runtime/device_facts.h"

namespace ridgeline::ops::linear::sm90 {

using namespace gemm;  // NOLINT(google-build-using-namespace): the op is built from its parts

constexpr int kLineBytes = 128;
constexpr int kConsumers = 2;  // one below the other
constexpr int kConsumerWarps = 4 * kConsumers;
constexpr int kWarpStagingBytes = 16 * kLineBytes;

constexpr int kTileRows = 64 * kConsumers;  // a wider panel would leave no registers for two steps in flight

struct Tile {
  int columns;
  int stages;

  RIDGELINE_HOST_DEVICE constexpr int stage_bytes() const { return (kTileRows + columns) * kLineBytes; }
  RIDGELINE_HOST_DEVICE constexpr int shared_bytes() const {
    return (stages * (stage_bytes() + (4 * (kTileRows + 4)) + 16)) + (kConsumerWarps * kWarpStagingBytes);
  }
};

constexpr auto kTiles = std::to_array<Tile>({{128, 6}, {64, 8}, {32, 10}});

struct Shape {
  std::int64_t m;
  std::int64_t n;
  std::int64_t steps;
  bool may_split;
};

struct Plan {
  std::size_t tile = 0;
  int blocks = 1;  // of a cluster, which lie side by side and share x
  int splits = 1;
  int clusters = 0;
};

Plan plan_for(const Shape& shape, const DeviceFacts& device);
Schedule schedule_of(const Shape& shape, const Plan& plan);

}  // namespace ridgeline::ops::linear::sm90
