// What the host tells the skinny kernel, and what each block makes of it.
#pragma once

#include <cstdint>

#include "ops/matmul/skinny/staging.h"

namespace ridgeline::ops::matmul::skinny {

struct Source {
  Matrix matrix;  // a, or b transposed
  Lines lines;
  Staging staging;
  int offset;  // in a stage; this and the rest are in bytes
  int row_step;
  int depth_step;
  std::int64_t stage_stride;
};

struct Parameters {
  Source a;
  Source b;
  Problem problem;
  std::int64_t split_stride;  // of out
  Divisor column_tiles;
  Divisor row_tiles;
  Divisor splits;
  Divisor inner_batches;
  int rows;
  int column_bits;
  int warp_row_bits;  // of a warp's index, whose lowest bits give its column and highest its part of k
  int warp_column_bits;
  int k_warps;
  int split_depth;
  int stage_depth;
  int stage_bytes;
  bool plain_epilogue;
  bool stores_sums;  // as they are, as every part of a split does
};

// A block's share of the problem.
struct WorkTile {
  __device__ __forceinline__ explicit WorkTile(const Parameters& parameters) {
    const auto [line, column_tile] = parameters.column_tiles.divide(static_cast<int>(blockIdx.x));
    const auto [matrix, row_tile] = parameters.row_tiles.divide(line);
    const auto [flat_batch, part] = parameters.splits.divide(matrix);
    const auto [outer, inner] = parameters.inner_batches.divide(flat_batch);
    batch = {outer, inner};
    split = part;
    row = row_tile * parameters.rows;
    column = column_tile << parameters.column_bits;
    k = split * parameters.split_depth;
    rows = min(parameters.rows, static_cast<int>(parameters.problem.m) - row);
    columns = min(1 << parameters.column_bits, static_cast<int>(parameters.problem.n) - column);
    depth = min(parameters.split_depth, static_cast<int>(parameters.problem.k) - k);
  }

  Batch batch;
  int split;
  int row;
  int column;
  int k;
  int rows;
  int columns;
  int depth;
};

}  // namespace ridgeline::ops::matmul::skinny
