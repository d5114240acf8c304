// What a consumer does to its finished sums in registers: scales, bias, activation, and stores of fp32 or int32.
#pragma once

#include "ops/matmul/epilogue.h"
#include "ops/matmul/sm90/block.cuh"
#include "ops/matmul/sm90/sums.cuh"

namespace ridgeline::ops::matmul::sm90 {

// The scale and bias of a thread's columns.
template <Tile kTile>
class ColumnVectors {
 public:
  __device__ __forceinline__ void load(const Parameters& parameters, Place<kTile> place) {
    const Bookkeeping<kTile>& shared = bookkeeping<kTile>(parameters);
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      scale_[j] = shared.column_scale[place.column() + column_offset(j)];
      bias_[j] = parameters.epilogue.bias.row_stride == 0 ? shared.bias[place.column() + column_offset(j)] : 0;
    }
  }

  __device__ __forceinline__ void apply(Sums<kTile>& sums) const {
    sums.transform([&](float sum, int, int j) { return fmaf(sum, scale_[j], bias_[j]); });
  }

 private:
  static constexpr int kCount = 2 * kTile.panels();
  float scale_[kCount];
  float bias_[kCount];
};

template <Tile kTile>
__device__ __forceinline__ void apply_all_vectors(const Parameters& parameters, Place<kTile> place,
                                                  const ColumnVectors<kTile>& columns, Sums<kTile>& sums) {
  const Bookkeeping<kTile>& shared = bookkeeping<kTile>(parameters);
  if (parameters.epilogue.row_scale.row_stride != 0) {
    sums.transform([&](float sum, int i, int) { return sum * shared.row_scale[place.row() + row_offset(i)]; });
  }
  columns.apply(sums);
  if (parameters.epilogue.bias.row_stride != 0) {
    sums.transform([&](float sum, int i, int) { return sum + shared.bias[place.row() + row_offset(i)]; });
  }
}

template <Tile kTile>
__device__ __forceinline__ void apply_epilogue(const Parameters& parameters, Place<kTile> place,
                                               const ColumnVectors<kTile>& columns, Sums<kTile>& sums) {
  if (parameters.plain_epilogue) [[likely]] {
    if (parameters.has_vectors) columns.apply(sums);
  } else {
    if (parameters.has_vectors) apply_all_vectors(parameters, place, columns, sums);
    with_activation(parameters.epilogue,
                    [&](auto activate) { sums.transform([&](float sum, int, int) { return activate(sum); }); });
  }
}

// Written in C++, each of these would become a branch.
__device__ __forceinline__ void store_if(bool wanted, float* target, float value) {
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n@p st.global.f32 [%1], %2;\n}" ::"r"(static_cast<int>(wanted)),
               "l"(__cvta_generic_to_global(target)), "f"(value)
               : "memory");
}

// Eight lanes fill a 32-byte sector, so four-byte results need no staging. Those of int32 come as a float's bits.
template <Tile kTile>
__device__ __forceinline__ void store_words(const Parameters& parameters, Place<kTile> place, const Task& tile,
                                            Sums<kTile>& sums) {
  const Matrix& out = parameters.out;
  const int first_row = tile.row + place.row();
  const int first_column = tile.column + place.column();
  float* const corner = static_cast<float*>(out.data) + (tile.split * parameters.split_stride) +
                        out.offset({tile.outer_batch, tile.inner_batch}, first_row, first_column);
#pragma unroll
  for (int j = 0; j < 2 * kTile.panels(); ++j) {
    const int column = column_offset(j);
    const int rows = first_column + column < parameters.n ? parameters.m - first_row : 0;
    float* target = corner + (column * out.column_stride);
#pragma unroll
    for (int i = 0; i < kTile.rows / 4; ++i) {
      store_if(row_offset(i) < rows, target, sums.at(i, j));
      target += (row_offset(i + 1) - row_offset(i)) * out.row_stride;
    }
  }
}

}  // namespace ridgeline::ops::matmul::sm90
