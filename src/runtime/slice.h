#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "ridgeline/tensor.h"

namespace ridgeline {

// Up to `count` steps of the first dimension, from `first`. The slice is writable, so check the view before.
inline TensorView slice_of(const TensorView& view, std::int64_t first, std::int64_t count) {
  Dims shape = view.shape();
  shape[0] = std::min(count, shape[0] - first);
  const std::int64_t offset = view.element_count() == 0 ? 0 : first * view.strides()[0] * size_of(view.dtype());
  return {static_cast<std::byte*>(view.data()) + offset, view.dtype(), shape, view.strides()};
}

}  // namespace ridgeline
