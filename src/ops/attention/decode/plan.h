// The split kernel's launch, from what the host knows: shapes, but no lengths.
#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "ops/attention/decode/problem.h"
#include "ops/attention/decode/schedule.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::attention::decode {

constexpr int kTileRows = 16;       // of queries, as mma.sync has them
constexpr int kOverhangBytes = 32;  // that an unaligned key and its value need beside their tiles

// What a block takes in one step. Its shared memory holds its queries, and `stages` tiles each of keys and of values. A
// latent block holds only the keys, and its warps' parts of the dots.
struct Tile {
  int dim;
  int keys;
  int stages;
  int blocks_per_sm;     // where shared memory allows
  bool general = false;  // it takes a soft cap and ALiBi
  bool fp8 = false;      // its cache is e4m3
  bool ragged = false;   // its cache is not made of aligned vectors
  int warps = 1;         // which share its tiles of keys

  RIDGELINE_HOST_DEVICE constexpr int row_bytes() const { return fp8 ? dim : 2 * dim; }  // of the cache
  RIDGELINE_HOST_DEVICE constexpr bool latent() const { return dim > kMaxDim; }
  RIDGELINE_HOST_DEVICE constexpr int row_tiles() const { return latent() ? 1 : warps; }  // of queries
  constexpr int shared_bytes() const {
    if (latent()) return (stages * keys * row_bytes()) + (warps * kTileRows * keys * 4);
    return (warps * kTileRows * dim * 2) + (stages * keys * ((2 * row_bytes()) + (ragged ? kOverhangBytes : 0)));
  }
};

// Each is a row of the kernel table.
constexpr auto kTiles = std::to_array<Tile>({
    {64, 32, 2, 4},
    {128, 16, 2, 4},
    {256, 16, 2, 2},
    {64, 32, 2, 4, true},
    {128, 16, 2, 4, true},
    {256, 16, 2, 2, true},
    {64, 32, 3, 8, true, true},
    {128, 32, 4, 4, true, true},
    {256, 16, 2, 4, true, true},
    {64, 32, 2, 8, true, false, true},
    {128, 16, 2, 8, true, false, true},
    {256, 16, 2, 5, true, false, true},
    {64, 32, 3, 8, true, true, true},
    {128, 32, 2, 8, true, true, true},
    {256, 16, 2, 8, true, true, true},
    {64, 64, 2, 4, true, false, false, 2},
    {128, 32, 2, 4, true, false, false, 2},
    {64, 64, 3, 2, true, false, false, 4},
    {128, 32, 3, 2, true, false, false, 4},
    {256, 16, 2, 4, true, false, false, 2},
    {256, 32, 2, 2, true, false, false, 4},
    {64, 64, 3, 4, true, true, false, 2},
    {128, 32, 3, 4, true, true, false, 2},
    {256, 16, 3, 4, true, true, false, 2},
    {64, 64, 4, 2, true, true, false, 4},
    {128, 32, 4, 2, true, true, false, 4},
    {256, 32, 3, 2, true, true, false, 4},
    {kMaxLatentDim, 32, 2, 2, true, false, false, 4},
    {kMaxLatentDim, 32, 2, 2, true, false, true, 4},
});
constexpr std::size_t kLatentTiles = 2;  // the last ones, which differ only in being ragged
constexpr Tile kLatentTile = kTiles.back();

struct Plan {
  int row_tiles = 0;  // of queries, to a KV head
  int rows = 0;       // in the fullest of those
  int split_warps = 0;
  int splits = 0;
  int least_share = kSmallestShare;
  int granule = 1;       // a power of two, to which each sequence's cost is rounded up
  int early_tiles = 0;   // that a warp asks L2 for before the previous kernel has ended
  int shared_bytes = 0;  // for each block

  int warps() const { return splits * split_warps; }
};

std::string name_of(const Tile& tile);
Objection why_not_split(const Problem& problem, const Tile& tile);
Plan plan_for(const Problem& problem, const Tile& tile, const DeviceFacts& device, bool batch_invariant = false);

}  // namespace ridgeline::ops::attention::decode
