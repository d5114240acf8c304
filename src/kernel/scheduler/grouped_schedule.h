// The work tiles of a grouped GEMM, whose groups of rows only the device knows.
//
// A group's rows are cut into equal tiles, and those go in bands. A band's work tiles run through its rows first, so
// that those in flight share both operands in L2.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/portable.h"

namespace ridgeline::gemm {

constexpr int kRowsStep = 8;  // a tile's rows are padded to a multiple of this
constexpr int kBandTiles = 8;
constexpr int kPairBlocks = 2;

struct alignas(16) GroupedTile {
  int group;  // -1 once the work has run out
  int column_tile;
  int first_row;
  std::int16_t rows;
  bool shares_rows;  // with the other block of its cluster

  RIDGELINE_HOST_DEVICE static GroupedTile none() { return {-1, 0, 0, 0, false}; }
};

RIDGELINE_HOST_DEVICE int pair_tiles_of(int column_tiles) { return ceil_div(column_tiles, kPairBlocks); }

// The list has a copy of this for each of its tiles of rows.
struct Band {
  int group;
  int first_row;
  int rows;
  int tile_rows;
  int first_tile;  // in the list

  // Tile i of the list stands for the indices from i * column_tiles on.
  RIDGELINE_HOST_DEVICE GroupedTile work_tile(int index, int column_tiles) const {
    const int tiles = ceil_div(rows, tile_rows);
    const int own = index - (first_tile * column_tiles);
    const int skipped = own % tiles * tile_rows;
    return {group, own / tiles, first_row + skipped, static_cast<std::int16_t>(std::min(rows - skipped, tile_rows)),
            false};
  }

  // A pair's blocks take neighbouring tiles of columns, or else the odd one and half the rows each.
  RIDGELINE_HOST_DEVICE GroupedTile work_tile_in_pair(int index, int block, int column_tiles) const {
    const GroupedTile both = work_tile(index, pair_tiles_of(column_tiles));
    const int column_tile = kPairBlocks * both.column_tile;
    if (column_tile + 1 < column_tiles) return {group, column_tile + block, both.first_row, both.rows, true};
    const int half = std::min<int>(round_up(ceil_div<int>(both.rows, 2), kRowsStep), both.rows);
    return {group, column_tile, both.first_row + (block * half),
            static_cast<std::int16_t>(block == 0 ? half : both.rows - half), false};
  }
};

class GroupTiles {
 public:
  RIDGELINE_HOST_DEVICE GroupTiles(int rows, int most_rows)
      : rows_(rows),
        tile_rows_(rows == 0 ? kRowsStep : round_up(ceil_div(rows, ceil_div(rows, most_rows)), kRowsStep)) {}

  RIDGELINE_HOST_DEVICE int tile_rows() const { return tile_rows_; }
  RIDGELINE_HOST_DEVICE int count() const { return ceil_div(rows_, tile_rows_); }

  RIDGELINE_HOST_DEVICE void list(Band* bands, int group, int first_row, int first_tile) const {
    for (int tile = 0; tile < count(); ++tile) {
      const int first = tile / kBandTiles * kBandTiles;
      const int skipped = first * tile_rows_;
      bands[first_tile + tile] = {group, first_row + skipped, std::min(rows_ - skipped, kBandTiles * tile_rows_),
                                  tile_rows_, first_tile + first};
    }
  }

 private:
  int rows_;
  int tile_rows_;
};

}  // namespace ridgeline::gemm
