// The tile shapes that the wgmma kernel is compiled for.
//
// The kernel computes each tile transposed: wgmma's fixed 64 runs along the output's columns and its free width along
// the rows. So tile heights step by 16, which fills the chip at any size, while every store is a whole 128-byte line.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "kernel/scheduler/static_schedule.h"

namespace ridgeline::ops::matmul::sm90 {

constexpr int kLineBytes = 128;    // of k, in one stage
constexpr int kPanelColumns = 64;  // one wgmma covers a panel of the tile
constexpr int kPatchRows = 16;     // one store covers a patch of a panel
constexpr int kPatchBytes = kPatchRows * kLineBytes;
constexpr int kBoxSide = 64;  // a 16-bit operand that is not k-major comes in square boxes
constexpr int kBoxBytes = kBoxSide * kLineBytes;

struct Tile {
  int rows;
  int columns;
  int consumers;  // warpgroups, side by side
  // Keeps half of a finished tile in registers while the other half is stored, which frees room for one more stage.
  bool holds_half = false;

  RIDGELINE_HOST_DEVICE constexpr int panels() const { return columns / kPanelColumns / consumers; }  // a consumer
  RIDGELINE_HOST_DEVICE constexpr int patches() const { return panels() * rows / kPatchRows; }        // a consumer
  RIDGELINE_HOST_DEVICE constexpr int first_half_patches() const {
    return patches() <= 4 ? patches() : ceil_div(patches(), 2);
  }
  RIDGELINE_HOST_DEVICE constexpr int staged_patches() const { return holds_half ? first_half_patches() : patches(); }
  RIDGELINE_HOST_DEVICE constexpr int threads() const { return 128 * (consumers + 1); }

  // Small tiles leave room for the next kernel's block to start up beside them.
  RIDGELINE_HOST_DEVICE constexpr int blocks_per_sm() const { return rows * columns <= 128 * 64 ? 2 : 1; }
  RIDGELINE_HOST_DEVICE constexpr int launch_registers() const { return 65536 / blocks_per_sm() / threads() / 8 * 8; }
  RIDGELINE_HOST_DEVICE constexpr int producer_registers() const {
    if (rows == 16) return launch_registers();  // moving them would only delay its start
    if (consumers * blocks_per_sm() > 2) return 32;
    return rows == 208 ? 24 : 40;  // two accumulators of 208 rows need all the rest
  }
  RIDGELINE_HOST_DEVICE constexpr int consumer_registers() const {
    return ((launch_registers() * (consumers + 1)) - producer_registers()) / consumers / 8 * 8;
  }

  // Exact fp8 needs registers for a second accumulator.
  RIDGELINE_HOST_DEVICE constexpr bool can_promote() const {
    constexpr int kOtherRegisters = 32;
    return !holds_half && ((panels() + 1) * rows / 2) + kOtherRegisters <= consumer_registers();
  }

  // A few tiles have a second instance, for tf32, int8 and (if they are tall) fp16 accumulators.
  RIDGELINE_HOST_DEVICE constexpr bool has_extra_precisions() const {
    return columns == 64 ? rows == 16 || rows == 64 || rows == 128 : columns == 128 && rows % 128 == 0;
  }
  RIDGELINE_HOST_DEVICE constexpr bool can_sum_in_fp16() const { return has_extra_precisions() && columns > 64; }

  // Only one can add to its output, since the choice costs a small product a few percent.
  RIDGELINE_HOST_DEVICE constexpr bool can_add() const { return rows == 256; }

  // The barriers, and the scales and bias of one tile.
  RIDGELINE_HOST_DEVICE constexpr int bookkeeping_bytes() const {
    return (16 * (gemm::kMaxStages + 1)) + (4 * (rows + columns + (rows > columns ? rows : columns)));
  }
};

constexpr auto kTiles = std::to_array<Tile>({
    {16, 64, 1},         {32, 64, 1},         {48, 64, 1},         {64, 64, 1},   {80, 64, 1},   {96, 64, 1},
    {112, 64, 1},        {128, 64, 1},        {64, 128, 2},        {80, 128, 2},  {96, 128, 2},  {112, 128, 2},
    {128, 128, 2},       {144, 128, 2},       {160, 128, 2},       {176, 128, 2}, {192, 128, 2}, {208, 128, 2},
    {224, 128, 2, true}, {240, 128, 2, true}, {256, 128, 2, true}, {96, 192, 3},  {112, 192, 3}, {128, 192, 3},
    {160, 192, 3, true}, {192, 192, 3, true}, {128, 256, 2},
});

constexpr std::size_t place_of_tile(int rows, int columns) {
  const auto is_it = [=](const Tile& tile) { return tile.rows == rows && tile.columns == columns; };
  return static_cast<std::size_t>(std::ranges::find_if(kTiles, is_it) - kTiles.begin());
}

// The instances are spread over several sources, which compile in parallel.
constexpr std::size_t kInstanceSources = 4;

}  // namespace ridgeline::ops::matmul::sm90
