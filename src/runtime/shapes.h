#pragma once

#include <algorithm>
#include <concepts>
#include <span>

#include "ridgeline/tensor.h"

namespace ridgeline {

inline Dims without_last(const Dims& shape, int count) {
  return Dims(std::span(shape.begin(), std::max(shape.size() - count, 0)));
}

inline Dims followed_by(Dims shape, std::integral auto... extents) {
  (shape.push_back(extents), ...);
  return shape;
}

}  // namespace ridgeline
