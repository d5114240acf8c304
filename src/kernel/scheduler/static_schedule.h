// Which block of a tiled kernel computes which tile. An index stands for a work tile of each block of a cluster.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/divisor.h"
#include "runtime/portable.h"

namespace ridgeline::gemm {

constexpr int kMaxStages = 16;  // of the pipeline that work tiles pass through

// A cluster's tiles form a rectangle. The blocks that need the same lines of an operand each load a part for all.
struct Sharing {
  int a = 1;  // blocks side by side
  int b = 1;  // one below the other

  bool operator==(const Sharing&) const = default;

  constexpr int blocks() const { return a * b; }
  constexpr bool is_large() const { return blocks() > 2; }

  // Ranks run along the longer side first.
  constexpr bool runs_down() const { return b > a; }
  constexpr int length() const { return std::max(a, b); }
  constexpr int breadth() const { return std::min(a, b); }
};

// A tile, over one part of k.
struct WorkTile {
  int row;
  int column;
  int outer_batch;
  int inner_batch;
  int split;
  int first_step;
  int steps;
  bool shares;  // with the other blocks of its cluster
};

// Tiles along m or n. TMA is slow to fill in zeros past an operand's end, so the last tile moves back over its
// neighbour as far as alignment lets it. Both then store the same bits.
struct TileAxis {
  int tile = 0;
  int count = 0;
  int last_start = 0;

  TileAxis() = default;
  TileAxis(std::int64_t extent, int tile_extent, int alignment)
      : tile(tile_extent),
        count(static_cast<int>(ceil_div(extent, tile_extent))),
        last_start(static_cast<int>(round_up(std::max<std::int64_t>(extent - tile_extent, 0), alignment))) {}

  RIDGELINE_HOST_DEVICE int start(int index) const { return index * tile < last_start ? index * tile : last_start; }
};

struct Work {
  TileAxis rows;
  TileAxis columns;
  int outer_batches;
  int inner_batches;
  int splits;
  int steps;  // along all of k; at least `splits`
};

// Where pairs form along an odd number of tiles, the last line of them pairs up across it instead, and shares nothing.
// A large cluster's blocks that reach past the edge repeat the last tile.
constexpr std::int64_t cluster_tiles_of(std::int64_t rows, std::int64_t columns, Sharing sharing) {
  if (sharing.is_large()) return ceil_div(rows, sharing.b) * ceil_div(columns, sharing.a);
  return ceil_div(rows * columns, sharing.blocks());
}

// Work tiles run across a band of the clusters' longer axis, then along the other, so that those in flight share their
// operands in L2. Every other band runs backwards, and so starts on what the last one left there.
class Schedule {
 public:
  Schedule() = default;
  Schedule(const Work& work, Sharing sharing, int band_tiles)
      : paired_(sharing.runs_down() ? work.rows : work.columns),
        other_(sharing.runs_down() ? work.columns : work.rows),
        per_matrix_(static_cast<int>(cluster_tiles_of(work.rows.count, work.columns.count, sharing))),
        splits_(work.splits),
        inner_batches_(work.inner_batches),
        size_(per_matrix_.value() * work.splits * work.inner_batches * work.outer_batches),
        length_(sharing.length()),
        breadth_(sharing.breadth()),
        steps_(work.steps / work.splits),
        longer_splits_(work.steps % work.splits),
        pairs_rows_(sharing.runs_down()) {
    const int groups = sharing.is_large() ? ceil_div(paired_.count, length_.value()) : paired_.count / length_.value();
    const int lines = ceil_div(other_.count, breadth_);
    const int band = std::max(std::min(band_tiles / length_.value(), groups), 1);
    last_line_ = lines - 1;
    sharing_tiles_ = groups * lines;
    whole_bands_ = groups / band;
    per_band_ = Divisor(band * lines);
    band_ = Divisor(band);
    last_band_ = Divisor(std::max(groups % band, 1));
  }

  RIDGELINE_HOST_DEVICE int size() const { return size_; }

  RIDGELINE_HOST_DEVICE WorkTile work_tile(int index, int rank) const {
    const auto [matrix, in_matrix] = per_matrix_.divide(index);
    const auto [batch, split] = splits_.divide(matrix);
    const auto [outer_batch, inner_batch] = inner_batches_.divide(batch);
    const auto [band, in_band] = per_band_.divide(in_matrix);
    const Divisor::Result in_whole_band = band_.divide(in_band);
    const Divisor::Result in_last_band = last_band_.divide(in_band);
    const auto [nth, group] = band < whole_bands_ ? in_whole_band : in_last_band;
    const int line = band % 2 != 0 ? last_line_ - nth : nth;

    const bool left_over = in_matrix >= sharing_tiles_;
    const auto [across, along] = length_.divide(rank);
    const int paired =
        left_over ? paired_.last_start : paired_.start((((band * band_.value()) + group) * length_.value()) + along);
    const int other = other_.start(left_over ? (2 * (in_matrix - sharing_tiles_)) + rank : (line * breadth_) + across);
    const bool longer = split < longer_splits_;
    return {.row = pairs_rows_ ? paired : other,
            .column = pairs_rows_ ? other : paired,
            .outer_batch = outer_batch,
            .inner_batch = inner_batch,
            .split = split,
            .first_step = (split * steps_) + (longer ? split : longer_splits_),
            .steps = steps_ + (longer ? 1 : 0),
            .shares = !left_over};
  }

 private:
  TileAxis paired_;
  TileAxis other_;
  Divisor per_matrix_;
  Divisor splits_;
  Divisor inner_batches_;
  Divisor per_band_;
  Divisor band_;
  Divisor last_band_;
  int size_ = 0;
  Divisor length_;
  int breadth_ = 1;
  int steps_ = 0;
  int longer_splits_ = 0;
  int sharing_tiles_ = 0;
  int whole_bands_ = 0;
  int last_line_ = 0;
  bool pairs_rows_ = false;
};

}  // namespace ridgeline::gemm
