#pragma once

#include <cstdint>
#include <ostream>

#include "ridgeline/tensor.h"

namespace ridgeline::workloads {

// How a tensor lies in memory, in elements. A line is a row, or a column if column-major. The default is dense.
struct Layout {
  bool column_major = false;       // of the last two dimensions
  std::int64_t step = 1;           // between a line's elements; may be negative
  std::int64_t padding = 0;        // after each line
  std::int64_t batch_padding = 0;  // after each step of every outer dimension, so that no two of them merge
  bool reversed = false;           // the lines run backwards
  std::int64_t misalignment = 0;   // of the lowest address, from a multiple of 256 bytes
  Dims strides = {};               // if given, these replace all of the above but the misalignment

  bool operator==(const Layout&) const = default;
};

// Throws InvalidArgument for a size that overflows.
Dims strides_of(const Dims& shape, const Layout& layout);

std::ostream& operator<<(std::ostream& stream, const Layout& layout);

}  // namespace ridgeline::workloads
