// One block a tile, for the kernels that are not persistent. Blocks loop where a grid cannot be large enough.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/portable.h"

namespace ridgeline::ops::matmul {

template <int kRows, int kColumns>
struct TileGrid {
  static dim3 covering(std::int64_t batches, std::int64_t rows, std::int64_t columns) {
    const auto capped = [](std::int64_t count) { return static_cast<unsigned>(std::min<std::int64_t>(count, 65535)); };
    return {capped(ceil_div(columns, kColumns)), capped(ceil_div(rows, kRows)), capped(batches)};
  }

  // Calls work(batch, first_row, first_column) for each of this block's tiles.
  template <class Work>
  static __device__ __forceinline__ void for_each(std::int64_t batches, std::int64_t rows, std::int64_t columns,
                                                  Work work) {
    for (std::int64_t batch = blockIdx.z; batch < batches; batch += gridDim.z) {
      for (std::int64_t row = blockIdx.y * kRows; row < rows; row += gridDim.y * kRows) {
        for (std::int64_t column = blockIdx.x * kColumns; column < columns; column += gridDim.x * kColumns) {
          work(batch, row, column);
        }
      }
    }
  }
};

}  // namespace ridgeline::ops::matmul
