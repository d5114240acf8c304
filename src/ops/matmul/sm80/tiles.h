// The precisions and tile shapes that the cp.async kernel is compiled for.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "kernel/tile/tile_layout.h"

namespace ridgeline::ops::matmul::sm80 {

// fp32 runs on the ordinary cores, and the others on tensor cores.
enum class Math : std::uint8_t { fp16, bf16, fp16_sums, fp8, int8, tf32, fp64, fp32 };
constexpr std::size_t kMaths = 8;

constexpr int element_bytes_of(Math math) {
  if (math == Math::fp8 || math == Math::int8) return 1;
  if (math == Math::fp64) return 8;
  return math == Math::tf32 || math == Math::fp32 ? 4 : 2;
}

constexpr int kPatchRows = 16;    // a warp stores its accumulators a patch at a time
constexpr int kPatchPadding = 8;  // accumulators after each of its rows, which spreads them over the banks

struct Tile {
  Math math;
  int rows;
  int columns;
  int warp_rows;
  int warp_columns;
  int depth;  // of a step along k, which fills one stage
  int stages;
  int blocks_per_sm;   // that its registers allow
  int copy_parts = 1;  // a step's copies are spread over this many of its slices

  constexpr int warps() const { return (rows / warp_rows) * (columns / warp_columns); }
  constexpr int threads() const { return 32 * warps(); }
  constexpr int sum_bytes() const { return math == Math::fp64 ? 8 : 4; }
  constexpr int element_bytes() const { return element_bytes_of(math); }

  // Whether it has registers for a second set of accumulators, which exact fp8 needs on Ada.
  constexpr bool can_promote() const { return warp_rows * warp_columns <= 64 * 32; }

  constexpr int operand_bytes(int extent) const {
    return depth * ((extent * element_bytes()) + (math == Math::fp32 ? gpu::kChunkBytes : 0));
  }
  constexpr int offset_of_b() const { return operand_bytes(rows); }
  constexpr int stage_bytes() const { return offset_of_b() + operand_bytes(columns); }
  constexpr int patch_bytes() const { return kPatchRows * (warp_columns + kPatchPadding) * sum_bytes(); }
  constexpr int shared_bytes() const { return std::max(stages * stage_bytes(), warps() * patch_bytes()); }
};

enum class Size : std::uint8_t { large, medium, small };
inline constexpr std::array kSizes{Size::large, Size::medium, Size::small};

// All fit in the 99 KB that a block may have on the smallest cards, where two medium or small ones share an SM.
constexpr Tile tile_of(Math math, Size size) {
  const auto of_size = [&](const Tile& large, const Tile& medium, const Tile& small) {
    return std::array{large, medium, small}[static_cast<std::size_t>(size)];
  };
  if (math == Math::fp32) {
    return of_size({math, 128, 256, 32, 128, 8, 4, 1, 4}, {math, 64, 128, 32, 64, 8, 4, 3, 1},
                   {math, 32, 64, 16, 32, 16, 4, 4, 1});
  }
  if (math == Math::fp64) {
    return of_size({math, 64, 128, 64, 32, 16, 3, 2, 1}, {math, 64, 64, 32, 32, 16, 3, 2, 1},
                   {math, 32, 32, 16, 16, 16, 4, 3, 1});
  }
  const int depth = 128 / element_bytes_of(math);
  return of_size({math, 128, 256, 64, 64, depth, 2, 1, 1}, {math, 64, 128, 32, 64, depth, 2, 2, 2},
                 {math, 32, 64, 16, 32, depth, 4, 2, 1});
}

}  // namespace ridgeline::ops::matmul::sm80
