// A row op as its kernels see it: validated, with the leading dimensions merged as far as the strides allow.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ridgeline/tensor.h"
#include "runtime/portable.h"

#ifdef __CUDA_ARCH__
#define RIDGELINE_KEEP_LOOP _Pragma("unroll 1")
#else
#define RIDGELINE_KEEP_LOOP
#endif

namespace ridgeline::rowwise {

enum class Op : std::uint8_t;  // the skeleton never looks at it

// The part that a tensor with rows plays in an op.
enum Role : std::uint8_t {
  kX,       // the input that gives the problem its shape
  kOut,     // with a zero column stride if a row has one result
  kAddend,  // add's y, or the residual
  kSum,     // an output of a norm, whose gradient is an input of its backward pass
  kDy,
  kRoleCount
};

template <class T>
using ByRole = std::array<T, kRoleCount>;

constexpr int kVectorBytes = 16;

// How a kernel may reach the elements. Each case is also a case of those below it.
enum class Layout : std::uint8_t {
  aligned,  // every row is made of whole 16-byte vectors
  peeled,   // a row's first vector starts at the same column in every tensor
  strided,
};

// Elements an access.
constexpr int width_of(Layout layout, int element_bytes) {
  return layout == Layout::strided ? 1 : kVectorBytes / element_bytes;
}

// One element a column: a weight, a bias or a gradient of those.
struct ColumnVector {
  void* data = nullptr;
  std::int64_t stride = 0;
};

struct InnerDimension {
  std::int64_t extent;
  ByRole<std::int64_t> stride;
};

// A kernel pays a cache miss for each stretch of this that it reads, so what most kernels need comes first.
struct Problem {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  ByRole<void*> data = {};               // null where absent
  ByRole<std::int64_t> row_stride = {};  // of the outermost leading dimension
  ColumnVector weight = {};
  ColumnVector dweight = {};
  std::int64_t turned = 0;  // how many of a row's pairs rope turns
  float eps = 0;
  float weight_offset = 0;
  float inverse_columns = 0;
  std::uint8_t inner_rank = 0;  // further leading dimensions

  // In the peeled layout, row r has (first_head + r * head_step) mod width columns before its first vector.
  std::uint8_t first_head = 0;
  std::uint8_t head_step = 0;
  Layout layout = Layout::strided;
  Op op = {};
  DType dtype = DType::fp32;
  DType weight_dtype = DType::fp32;
  bool own_angles = false;  // rope's tables have a column for each element, rather than for each pair
  bool interleaved = false;
  bool approximate = false;

  ColumnVector bias = {};
  ColumnVector dbias = {};

  ByRole<std::int64_t> column_stride = {};
  std::array<InnerDimension, Dims::kMaxRank - 2> inner = {};  // innermost first

  RIDGELINE_HOST_DEVICE const ColumnVector& gradient(int which) const { return which == 0 ? dweight : dbias; }

  // Where the row starts in each tensor, in elements.
  RIDGELINE_HOST_DEVICE ByRole<std::int64_t> offsets_of(std::int64_t row) const {
    ByRole<std::int64_t> offsets{};
    RIDGELINE_KEEP_LOOP
    for (unsigned i = 0; i < inner_rank; ++i) {
      const std::int64_t outer = row / inner[i].extent;
      const std::int64_t index = row - (outer * inner[i].extent);
      for (unsigned role = 0; role < kRoleCount; ++role) offsets[role] += index * inner[i].stride[role];
      row = outer;
    }
    for (unsigned role = 0; role < kRoleCount; ++role) offsets[role] += row * row_stride[role];
    return offsets;
  }
};

}  // namespace ridgeline::rowwise
