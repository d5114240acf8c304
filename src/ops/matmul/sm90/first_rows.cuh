// The mainloop of a tile that has fewer rows than it could, as a group's tiles do.
#pragma once

#include "ops/matmul/sm90/accumulators.cuh"

namespace ridgeline::ops::matmul::sm90 {

// Each eighth of the tile has a loop of its own, from a half on. Below that, loading b sets the pace.
template <Tile kTile, int kRows = kTile.rows / 2, class Operands, class During, class DuringLast>
__device__ __forceinline__ void multiply_first_rows(Mainloop<false>& mainloop, Operands operands,
                                                    Accumulators<kTile>& acc, int rows, int steps, During during,
                                                    DuringLast during_last) {
  if constexpr (kRows < kTile.rows) {
    if (rows > kRows) {
      return multiply_first_rows<kTile, kRows + (kTile.rows / 8)>(mainloop, operands, acc, rows, steps, during,
                                                                  during_last);
    }
  }
  Accumulators<Tile{kRows, kTile.columns, kTile.consumers}> first;
  const int last_stage = mainloop.multiply(operands, first.panels, steps, during);
  during_last();
  mainloop.finish(first, last_stage);
#pragma unroll
  for (int i = 0; i < kRows / 4; ++i) {
#pragma unroll
    for (int j = 0; j < 2 * kTile.panels(); ++j) acc.at(i, j) = first.at(i, j);
  }
}

}  // namespace ridgeline::ops::matmul::sm90
