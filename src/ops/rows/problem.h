// A row op as its kernels see it: validated, with the leading dimensions merged as far as the strides allow.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "ridgeline/tensor.h"
#include "runtime/portable.h"

#ifdef __CUDA_ARCH__
#define RIDGELINE_KEEP_LOOP _Pragma("unroll 1")
#else
#define RIDGELINE_KEEP_LOOP
#endif

namespace ridgeline::ops::rows {

enum class Op : std::uint8_t {
  add,
  swiglu,
  swiglu_backward,
  rope,
  rope_backward,
  row_sum,
  softmax,
  softmax_backward,
  rms_norm,
  rms_norm_backward
};

inline constexpr std::array kOps{Op::add,     Op::swiglu,  Op::swiglu_backward,  Op::rope,     Op::rope_backward,
                                 Op::row_sum, Op::softmax, Op::softmax_backward, Op::rms_norm, Op::rms_norm_backward};

constexpr std::string_view op_name(Op op) {
  constexpr std::array<std::string_view, kOps.size()> kNames{
      "add",     "swiglu",  "swiglu_backward",  "rope",     "rope_backward",
      "row_sum", "softmax", "softmax_backward", "rms_norm", "rms_norm_backward"};
  return kNames[static_cast<std::size_t>(op)];
}

// Each element stands alone, so rows may run along any dimension.
constexpr bool is_elementwise(Op op) { return op <= Op::swiglu_backward; }
// The problem's columns are the first half of a row of x or out, and the second half follows them.
constexpr bool is_rope(Op op) { return op == Op::rope || op == Op::rope_backward; }
// Whether its results depend on a statistic of the whole row.
constexpr bool reduces(Op op) { return op >= Op::row_sum; }

// The part that a tensor with rows plays in an op.
enum Role : std::uint8_t {
  kX,       // softmax_backward's y, swiglu's gate and rope_backward's dy too
  kOut,     // out, dx or dgate; row_sum's has a zero column stride
  kAddend,  // add's y, or the residual
  kSum,     // an output of rms_norm; its gradient is an input of rms_norm_backward
  kDy,
  kRoleCount
};

// swiglu and rope use the places of tensors that they lack.
constexpr Role kUp = kAddend;
constexpr Role kDup = kSum;
constexpr Role kCos = kAddend;
constexpr Role kSin = kDy;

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

// One element a column: the weight or its gradient.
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
  float eps = 0;
  float inverse_columns = 0;
  std::uint8_t inner_rank = 0;  // further leading dimensions

  // In the peeled layout, row r has (first_head + r * head_step) mod width columns before its first vector.
  std::uint8_t first_head = 0;
  std::uint8_t head_step = 0;
  Layout layout = Layout::strided;
  Op op = Op::add;
  DType dtype = DType::fp32;
  DType weight_dtype = DType::fp32;
  bool angles_per_half = false;  // rope's cos and sin have a second half too

  ByRole<std::int64_t> column_stride = {};
  std::array<InnerDimension, Dims::kMaxRank - 2> inner = {};  // innermost first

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

}  // namespace ridgeline::ops::rows
