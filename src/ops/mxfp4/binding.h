#pragma once

#include "binding/arguments.h"

namespace ridgeline::python {

constexpr std::int64_t kBlockValues = 32;

// Empty for blocks of too few dimensions, which leaves the op to say why.
inline Dims values_shape(const Dims& blocks) {
  return blocks.size() < 2 ? Dims{} : followed_by(without_last(blocks, 2), blocks[-2] * kBlockValues);
}

}  // namespace ridgeline::python
