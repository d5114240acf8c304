#pragma once

#include <cstdint>

#include "ridgeline/tensor.h"
#include "runtime/elements.h"

namespace ridgeline::ops::moe {

// A tensor of up to two dimensions, with zero strides for those that it lacks. Null if it is absent.
struct Grid {
  void* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  DType dtype = DType::fp32;

  // A vector becomes a column.
  static Grid of(const TensorView& view) {
    const auto stride = [&](int i) { return i < view.rank() && view.shape()[i] > 1 ? view.strides()[i] : 0; };
    return {view.data(), stride(0), stride(1), view.dtype()};
  }

  RIDGELINE_HOST_DEVICE std::int64_t offset(int row, int column) const {
    return (row * row_stride) + (column * column_stride);
  }

  template <class Element>
  RIDGELINE_HOST_DEVICE Element& element(int row, int column) const {
    return static_cast<Element*>(data)[offset(row, column)];
  }

  RIDGELINE_HOST_DEVICE float at(int row, int column) const {
    if (dtype == DType::e4m3) return static_cast<float>(element<__nv_fp8_e4m3>(row, column));
    return load_float(data, dtype, offset(row, column));
  }

  RIDGELINE_HOST_DEVICE float at(int row, int column, float if_absent) const {
    return data == nullptr ? if_absent : load_float(data, dtype, offset(row, column));
  }

  RIDGELINE_HOST_DEVICE void store(int row, int column, float value) const {
    store_float(data, dtype, offset(row, column), value);
  }

  // Whether each row can be reached in 16-byte vectors.
  RIDGELINE_HOST_DEVICE bool is_aligned() const {
    return column_stride == 1 && (reinterpret_cast<std::intptr_t>(data) | (row_stride * size_of(dtype))) % 16 == 0;
  }
};

}  // namespace ridgeline::ops::moe
