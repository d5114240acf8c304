// The block-scaled GEMM's tiles, and the choice among them. Pure host code.
//
// Unlike the dense kernel's, a tile is not transposed. A thread then has two rows, and so needs only two
// of x's scales for each panel and step.
#pragma once

#include <array>
#include <numeric>

#include "kernel/scheduler/static_schedule.h"
#include "runtime/device_facts.h"

namespace ridgeline::ops::linear::sm90 {

using namespace gemm;  // NOLINT(google-build-using-namespace): the op is built from its parts

constexpr int kLineBytes = 128;
constexpr int kConsumers = 2;  // one below the other
constexpr int kConsumerWarps = 4 * kConsumers;
constexpr int kPanelRows = 64;
constexpr int kWarpRows = 16;  // of a panel

struct Tile {
  int rows;
  int columns;
  int stages;
  int staged_columns;  // of a panel, for which each consumer has shared memory
  int step_clocks;     // as measured on an H100

  RIDGELINE_HOST_DEVICE constexpr int panels() const { return rows / kPanelRows / kConsumers; }  // of a consumer
  RIDGELINE_HOST_DEVICE constexpr bool overlaps() const { return panels() * columns <= 128; }    // its steps

  // However the tile lies, each run of this many columns is within one of the weight's blocks.
  RIDGELINE_HOST_DEVICE constexpr int run_columns() const { return std::gcd(columns, kLineBytes); }
  RIDGELINE_HOST_DEVICE constexpr int runs() const { return columns / run_columns(); }
  RIDGELINE_HOST_DEVICE constexpr int box_columns() const { return std::gcd(columns, kLineBytes / 2); }  // of a store

  RIDGELINE_HOST_DEVICE constexpr int stage_bytes() const { return (rows + columns) * kLineBytes; }
  RIDGELINE_HOST_DEVICE constexpr int staging_bytes() const { return 2 * kPanelRows * staged_columns; }
  RIDGELINE_HOST_DEVICE constexpr int shared_bytes() const {
    return (stages * (stage_bytes() + (4 * (rows + round_up(runs(), 4))) + 16)) + (kConsumers * staging_bytes());
  }
};

constexpr auto kTiles = std::to_array<Tile>({
    {256, 128, 3, 256, 1190},
    {128, 192, 4, 192, 920},
    {128, 160, 5, 160, 770},
    {128, 128, 6, 64, 600},
    {128, 96, 7, 96, 515},
    {128, 64, 8, 64, 430},
    {128, 48, 9, 48, 395},
    {128, 32, 10, 32, 335},
});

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
