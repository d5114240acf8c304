#include "ridgeline/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline {
namespace {

// Far above any real tensor, and low enough that sums of a few offsets in bytes cannot overflow.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;

std::int64_t checked_product(std::int64_t a, std::int64_t b, const Dims& shape) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > kMaxElements || product < -kMaxElements) {
    fail<InvalidArgument>("tensor: the size of ", shape, " overflows; a tensor may span at most 2^56 elements");
  }
  return product;
}

Dims dense_strides(const Dims& shape) {
  Dims strides = shape;
  std::int64_t stride = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    strides[i] = stride;
    stride = checked_product(stride, std::max<std::int64_t>(shape[i], 1), shape);
  }
  return strides;
}

}  // namespace

Dims::Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values.begin(), values.size())) {}

Dims::Dims(std::span<const std::int64_t> values) {
  for (const std::int64_t value : values) push_back(value);
}

void Dims::push_back(std::int64_t value) {
  if (size_ == kMaxRank) fail<InvalidArgument>("tensor: at most ", kMaxRank, " dimensions are supported");
  values_[position(size_++)] = value;
}

TensorView::TensorView(const void* data, DType dtype, const Dims& shape, const Dims& strides)
    : data_(const_cast<void*>(data)), shape_(shape), strides_(strides), dtype_(dtype) {
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail<InvalidArgument>("tensor: the shape ", shape, " has a negative extent");
  }
  const Dims dense = dense_strides(shape);  // also rules out overflow in the count below
  for (const std::int64_t extent : shape) element_count_ *= extent;

  if (strides.empty()) strides_ = dense;
  if (strides_.size() != shape.size()) {
    fail<InvalidArgument>("tensor: the shape is ", shape, " but the strides are ", strides, "; give one a dimension");
  }
  if (element_count_ == 0) return;

  std::int64_t span = 0;
  for (int i = 0; i < rank(); ++i) span += std::abs(checked_product(shape[i] - 1, strides_[i], shape));
  checked_product(span, 1, shape);
  if (data == nullptr) fail<InvalidArgument>("tensor: the pointer to ", shape, " elements is null");
  if (reinterpret_cast<std::uintptr_t>(data) % static_cast<std::uintptr_t>(size_of(dtype)) != 0) {
    fail<InvalidArgument>("tensor: a pointer to ", dtype, " must be aligned to ", size_of(dtype), " bytes, got ", data);
  }
}

TensorView::TensorView(void* data, DType dtype, const Dims& shape, const Dims& strides)
    : TensorView(static_cast<const void*>(data), dtype, shape, strides) {
  writable_ = true;
}

TensorView TensorView::transposed() const {
  if (rank() < 2) fail<InvalidArgument>("tensor: transposing needs two dimensions, got ", shape_);
  TensorView result = *this;
  std::swap(result.shape_[-1], result.shape_[-2]);
  std::swap(result.strides_[-1], result.strides_[-2]);
  return result;
}

}  // namespace ridgeline
