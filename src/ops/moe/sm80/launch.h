// The mma.sync kernel's tiles. A block multiplies one tile of weights by one of rows.
#pragma once

#include "ops/moe/sorted/layer.h"

namespace ridgeline::ops::moe::sm80 {

constexpr int kThreads = 128;
inline constexpr std::array kTileRows{32, 64, 128};

// A stage holds the weights, and then the rows' lines.
struct Tile {
  Encoding encoding;
  int rows;

  constexpr int stage_bytes() const { return weight_bytes_of_a_step(encoding) + (rows * kLineBytes); }
  constexpr int stages() const {
    constexpr int kHalfOfSmallestSm = 49 * 1024;
    return std::clamp(kHalfOfSmallestSm / stage_bytes(), 2, 4);
  }
  constexpr int shared_bytes() const { return stages() * stage_bytes(); }
};

using KernelFunction = void (*)(Product);

KernelFunction instance_for(Encoding encoding, std::size_t width);  // an index into kTileRows
void run(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::moe::sm80
