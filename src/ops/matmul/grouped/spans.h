// What comes before a card's GEMM: checking the offsets, listing the spans, and writing the rows of no group.
#pragma once

#include <algorithm>

#include "ops/matmul/grouped/problem.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::matmul::grouped {

constexpr int kUnitsOfATile = 8;

// A group's rows go into the fewest tiles, which share them evenly in whole units. A short tile at the end would load
// all of b for little work.
class EvenSpans {
 public:
  RIDGELINE_HOST_DEVICE EvenSpans(Span group, int tile_rows)
      : group_(group),
        unit_(tile_rows / kUnitsOfATile),
        units_(ceil_div(group.end - group.begin, unit_)),
        count_(ceil_div(units_, kUnitsOfATile)) {}

  RIDGELINE_HOST_DEVICE int count() const { return count_; }
  RIDGELINE_HOST_DEVICE int most_units() const { return count_ == 0 ? 0 : ceil_div(units_, count_); }
  RIDGELINE_HOST_DEVICE Span operator[](int index) const { return {group_.group, start(index), start(index + 1)}; }

 private:
  RIDGELINE_HOST_DEVICE int start(int index) const {
    const int units = (index * (units_ / count_)) + std::min(index, units_ % count_);
    return std::min(group_.begin + (units * unit_), group_.end);
  }

  Span group_;
  int unit_;
  int units_;
  int count_;
};

// Along k there is a span for each group, in their order. Along m there is one for each tile of rows, the longest
// first, so that blocks which take turns get equal work. A schedule has room for as many as there could be.
struct Spans {
  Span* list;
  int* count;
  int tile_rows;  // zero along k

  RIDGELINE_HOST_DEVICE int index_of(const WorkTile& tile) const {
    return tile_rows == 0 ? tile.outer_batch : tile.row / tile_rows;
  }
};

// The dense extents that such a schedule covers.
struct Room {
  std::int64_t m;
  std::int64_t batch;
};

inline Room room_for(const Problem& problem, int tile_rows) {
  if (problem.along_k) return {problem.whole.m, problem.groups()};
  const std::int64_t most = std::min<std::int64_t>(problem.rows(), (problem.rows() / tile_rows) + problem.groups());
  return {most * tile_rows, 1};
}

class ListedSpans {
 public:
  ListedSpans(const Problem& problem, int tile_rows, const Context& context);

  const Spans& spans() const { return spans_; }

 private:
  Spans spans_;
  gpu::Scratch scratch_;
};

}  // namespace ridgeline::ops::matmul::grouped
