// A matmul as its kernels see it: validated, with broadcasting turned into zero strides.
#pragma once

#include <cstdint>

#include "kernel/scheduler/static_schedule.h"
#include "ridgeline/matmul.h"
#include "runtime/portable.h"

namespace ridgeline::ops::matmul {

using namespace gemm;  // NOLINT(google-build-using-namespace): the op is built from its parts

// Two batch dimensions serve [batch, heads] in any storage order. The front end loops over any that remain.
struct Batch {
  std::int64_t outer;
  std::int64_t inner;

  bool operator==(const Batch&) const = default;

  // For extents: their product, and the position of a flat index.
  RIDGELINE_HOST_DEVICE std::int64_t count() const { return outer * inner; }
  RIDGELINE_HOST_DEVICE Batch at(std::int64_t index) const {
    if (index < inner) return {0, index};  // spares the usual case a division
    return {index / inner, index % inner};
  }
};

struct Matrix {
  void* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  Batch batch_stride = {0, 0};
  DType dtype = DType::fp32;

  RIDGELINE_HOST_DEVICE std::int64_t offset(Batch batch, std::int64_t row, std::int64_t column) const {
    return (batch.outer * batch_stride.outer) + (batch.inner * batch_stride.inner) + (row * row_stride) +
           (column * column_stride);
  }

  RIDGELINE_HOST_DEVICE Matrix transposed() const { return {data, column_stride, row_stride, batch_stride, dtype}; }
};

// Its last two dimensions, and any before them as the group.
inline Matrix matrix_of(const TensorView& view) {
  const Dims& strides = view.strides();
  return {view.data(), strides[-2], strides[-1], {view.rank() == 3 ? strides[0] : 0, 0}, view.dtype()};
}

// What happens to a finished sum. The matrices are [m, n] and have null data when absent. Each has a zero stride:
// row_scale along the columns, column_scale along the rows, and bias along either.
struct Epilogue {
  Matrix row_scale = {};
  Matrix column_scale = {};
  Matrix bias = {};
  float negative_slope = 0;
  Activation activation = Activation::none;

  bool has_vectors() const { return row_scale.data != nullptr || column_scale.data != nullptr || bias.data != nullptr; }
  bool is_empty() const { return !has_vectors() && activation == Activation::none; }
};

// Kernels are never given an empty output, but k may be zero.
struct Problem {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Batch batch = {1, 1};
  Matrix a = {};
  Matrix b = {};
  Matrix out = {};
  Epilogue epilogue = {};
  Accumulation accumulation = Accumulation::exact;
  bool allow_tf32 = false;
  bool adds = false;  // to what out holds; only add_product asks this, of the wgmma kernel

  // What the caller permits. A kernel may always be more exact.
  bool may_round_to_tf32() const { return allow_tf32 && a.dtype == DType::fp32; }
  bool may_sum_in_fp16() const {
    return accumulation == Accumulation::fast && a.dtype == DType::fp16 && out.dtype == DType::fp16;
  }

  // The same product, as out' = b' a'.
  Problem transposed() const;
};

}  // namespace ridgeline::ops::matmul
