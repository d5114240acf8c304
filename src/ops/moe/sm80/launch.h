// The mma.sync kernel's tiles. A block multiplies one tile of weights by one of rows.
#pragma once

#include "ops/moe/sorted/layer.h"

namespace ridgeline::ops::moe::sm80 {

constexpr int kThreads = 128;
constexpr std::size_t kWidths = 3;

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

// Widening fp8, as most cards must, takes the registers of 32 rows.
constexpr Tile tile_of(Encoding encoding, std::size_t width) {
  return {encoding, std::min(32 << width, multiplies_fp8(encoding) ? 96 : 128)};
}

using KernelFunction = void (*)(Gemm);

KernelFunction instance_for(Encoding encoding, std::size_t width);
void run(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::moe::sm80
