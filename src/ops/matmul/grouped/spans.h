// What comes before a card's GEMM: checking the offsets, listing the spans, and writing the rows of no group.
#pragma once

#include "ops/matmul/grouped/problem.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::matmul::grouped {

// Along k there is a span for each group. Along m there is one for each tile of rows, from there to its group's end,
// and a schedule has room for as many as there could be.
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
