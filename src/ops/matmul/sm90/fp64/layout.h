// Where a lane finds its values in a stage of swizzled lines.
#pragma once

#include "runtime/portable.h"

namespace ridgeline::ops::matmul::fp64 {

// Which of a step's 16 values of k is a lane's `index`th. A sum takes them in any order, and in this one a half warp
// meets every bank once, however the operand lies.
RIDGELINE_HOST_DEVICE constexpr unsigned k_of(unsigned lane, unsigned index) {
  return (8 * (lane % 4 / 2)) + (2 * ((lane % 4) ^ index)) + (lane % 2);
}

// Bytes to a value of an operand that has a line for each row, or if it lies across, a box for each 16 rows.
RIDGELINE_HOST_DEVICE constexpr unsigned offset_of(bool across, unsigned row, unsigned k) {
  const unsigned line = across ? (row / 16 * 16) + k : row;
  const unsigned place = across ? row % 16 : k;
  return (128 * line) + ((8 * place) ^ (16 * (line % 8)));
}

}  // namespace ridgeline::ops::matmul::fp64
