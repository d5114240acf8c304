// The tile shapes that the mma.sync kernels are compiled for. A warp owns `strips` strips of 16 rows: queries in the
// forward pass, and keys in the backward pass.
#pragma once

#include <array>

#include "ops/attention/tiled/backward_work_tile.h"
#include "ops/attention/tiled/forward_work_tile.h"
#include "ops/attention/tiled/transposed_values.h"

namespace ridgeline::ops::attention::sm80 {

constexpr int kStripRows = 16;
constexpr int kWorkTileBytes = 128;  // the block's work tile ends its shared memory

struct ForwardTile {
  int warps;
  int strips;
  int keys;  // in one step
  int dim;
  int stages;  // of keys and of values; with only one, each is copied while the other is multiplied
  bool queries_in_registers;
  int blocks;  // that an SM has the registers for
  bool fp8 = false;
  bool general = false;

  RIDGELINE_HOST_DEVICE constexpr int row_bytes() const { return fp8 ? dim : 2 * dim; }
  RIDGELINE_HOST_DEVICE constexpr int threads() const { return 32 * warps; }
  RIDGELINE_HOST_DEVICE constexpr int queries() const { return kStripRows * strips * warps; }
  RIDGELINE_HOST_DEVICE constexpr ForwardTiling tiling() const {
    return {queries(), keys, fp8, general ? Scoring::general : Scoring::plain};
  }

  // Shared memory holds the stages, each of keys and then values, and then the queries.
  RIDGELINE_HOST_DEVICE constexpr int stage_bytes() const { return 2 * keys * row_bytes(); }
  RIDGELINE_HOST_DEVICE constexpr int queries_at() const { return stages * stage_bytes(); }
  RIDGELINE_HOST_DEVICE constexpr int work_tile_at() const {
    return queries_at() + (queries_in_registers ? 0 : queries() * row_bytes());
  }
};

struct BackwardTile {
  int warps;
  int strips;
  int queries;  // in one step
  int dim;
  int stages;
  bool keys_in_registers;
  int blocks;  // that an SM has the registers for
  bool general = false;

  RIDGELINE_HOST_DEVICE constexpr int threads() const { return 32 * warps; }
  RIDGELINE_HOST_DEVICE constexpr int keys() const { return kStripRows * strips * warps; }
  RIDGELINE_HOST_DEVICE constexpr BackwardTiling tiling() const {
    return {keys(), queries, dim, 1, general ? Scoring::general : Scoring::plain, kSectionTiles * blocks};
  }

  // Shared memory holds the keys, two steps' gradients of the scores, and the stages, each of q, dout and their terms.
  RIDGELINE_HOST_DEVICE constexpr int dscores_at() const { return 2 * keys() * dim; }
  RIDGELINE_HOST_DEVICE constexpr int dscores_bytes() const { return 2 * keys() * queries; }
  RIDGELINE_HOST_DEVICE constexpr int stages_at() const { return dscores_at() + (2 * dscores_bytes()); }
  RIDGELINE_HOST_DEVICE constexpr int stage_bytes() const { return (4 * queries * dim) + (8 * queries); }
  RIDGELINE_HOST_DEVICE constexpr int work_tile_at() const { return stages_at() + (stages * stage_bytes()); }
};

template <class Tile>
constexpr int shared_bytes(const Tile& tile) {
  return tile.work_tile_at() + kWorkTileBytes;
}

constexpr auto kForwardTiles = std::to_array<ForwardTile>({
    {4, 2, 128, 64, 1, false, 2},
    {4, 2, 64, 128, 1, false, 2},
    {4, 2, 32, 128, 1, false, 2},
    {8, 1, 32, 256, 2, true, 1},
    {8, 1, kFp8Keys, 64, 2, true, 1, true},
    {8, 1, kFp8Keys, 128, 2, false, 1, true},
    {4, 2, 64, 64, 1, false, 2, false, true},
    {4, 1, 64, 128, 1, false, 2, false, true},
    {8, 1, 32, 256, 1, false, 1, false, true},
});

constexpr auto kBackwardTiles = std::to_array<BackwardTile>({
    {4, 2, 32, 64, 2, false, 2},
    {8, 1, 32, 128, 3, true, 1},
    {4, 1, 16, 256, 3, false, 1},
    {8, 1, 32, 64, 2, false, 1, true},
    {8, 1, 32, 128, 3, false, 1, true},
    {4, 1, 16, 256, 3, false, 1, true},
});

}  // namespace ridgeline::ops::attention::sm80
