// fp64 on Hopper, which wgmma lacks. The power limit sets its pace, so it spends less than the sm80 kernel on each
// GEMM: larger tiles, loads by TMA that two blocks share, and the deepest mma.sync.
#pragma once

#include <cuda.h>

#include "ops/matmul/sm80/parameters.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::matmul::fp64 {

constexpr sm80::Tile kTile{sm80::Math::fp64, 128, 128, 64, 32, 16, 6, 1};
// A last wave that would leave many SMs idle is cut into these.
constexpr sm80::Tile kQuarter{sm80::Math::fp64, 64, 64, 32, 16, 16, 6, 1};
constexpr int kThreads = kTile.threads() + 128;  // the last warpgroup loads
constexpr Sharing kPair{.b = 2};

struct Loads {
  CUtensorMap map;       // a box has the rows of a quarter, or if it lies across, 16
  int outer_batch_mask;  // 0 where it is broadcast, else all ones
  int inner_batch_mask;
};

struct Parameters {
  Loads a;
  Loads b;
  sm80::Parameters tiled;
  int whole_tiles;  // the blocks after those take quarters
  bool paired;
};

using KernelFunction = void (*)(Parameters);

KernelFunction instance_for(bool a_across, bool b_across);
Objection why_not(const Problem& problem, const DeviceFacts& device);
void run(const Problem& given, const Call& call);

}  // namespace ridgeline::ops::matmul::fp64
