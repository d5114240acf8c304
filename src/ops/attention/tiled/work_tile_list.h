// Work tiles that an earlier kernel lists in scratch, and that blocks then draw one by one, in order.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/attention/sequences.h"

namespace ridgeline::ops::attention {

constexpr std::int64_t kMaxWorkTiles = 1 << 30;

// In place of a work tile's number of steps.
constexpr int kSkip = -1;
constexpr int kEnd = -2;

template <class WorkTile>
struct WorkTileList {
  int* drawn = nullptr;  // followed by the number of work tiles that are worth drawing
  WorkTile* work_tiles = nullptr;
  int count = 0;

#ifdef __CUDACC__
  __device__ __forceinline__ int end() const { return drawn[1]; }

  // Every thread of the earlier kernel calls this.
  template <class Order, class WorkTileOf>
  __device__ __forceinline__ void write(const Order& order, WorkTileOf work_tile_of) const {
    const std::int64_t thread = (std::int64_t{blockIdx.x} * blockDim.x) + threadIdx.x;
    if (thread == 0) {
      drawn[0] = 0;
      drawn[1] = order.end();
    }
    if (thread < count) work_tiles[thread] = work_tile_of(order.at(static_cast<int>(thread)));
  }
#endif
};

// Half as many again as the blocks that an H100 runs at once, with one to an SM.
constexpr int kSectionTiles = 192;

// There is an entry for each head and block of rows. Heads go in sections whose data fits L2, and a section goes tile
// by tile, so that under a causal mask its long work tiles start first.
struct TileOrder {
  struct Entry {
    int sequence;
    int head;
    int tile;   // outside [0, tiles) for an entry that stands for nothing
    int tiles;  // of the sequence
  };

  Blocks blocks;
  int heads;
  int section_tiles = kSectionTiles;

  RIDGELINE_HOST_DEVICE std::int64_t count() const { return std::int64_t{blocks.count()} * heads; }

  // The entries from here on stand for nothing. A caller who cannot count its sequences ends them with many empty ones.
  RIDGELINE_HOST_DEVICE int end() const {
    const Rows& rows = blocks.rows;
    int high = blocks.sequences;
    if (!rows.packed() || high == 0 || rows.count(high - 1) > 0) return static_cast<int>(count());
    for (int low = -1; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (rows.begin(middle) == rows.begin(blocks.sequences)) {
        high = middle;
      } else {
        low = middle;
      }
    }
    return blocks.first(high) * heads;
  }

  RIDGELINE_HOST_DEVICE Entry at(int entry) const {
    if (!blocks.rows.packed()) {
      const int tiles = blocks.first(1);
      const Place place = place_of(entry, blocks.sequences * heads, tiles);
      return {place.matrix / heads, place.matrix % heads, place.tile, tiles};
    }
    const int sequence = blocks.sequence_of(entry / heads);
    const int tiles = ceil_div(blocks.rows.count(sequence), blocks.size);
    const int own_index = entry - (blocks.first(sequence) * heads);
    if (own_index < 0 || own_index >= tiles * heads) return {sequence, 0, -1, tiles};
    const Place place = place_of(own_index, heads, tiles);
    return {sequence, place.matrix, place.tile, tiles};
  }

 private:
  struct Place {
    int matrix;
    int tile;
  };

  // The section that is left over comes first, since the last must be large enough to end evenly.
  RIDGELINE_HOST_DEVICE Place place_of(int entry, int matrices, int tiles) const {
    const int full = tiles < section_tiles ? section_tiles / tiles : 1;
    const int left_over = matrices % full;
    const int matrix = entry / tiles;
    const int size = matrix < left_over ? left_over : full;
    const int begin = matrix < left_over ? 0 : matrix - ((matrix - left_over) % full);
    const int own_index = entry - (begin * tiles);
    return {begin + (own_index % size), own_index / size};
  }
};

}  // namespace ridgeline::ops::attention
