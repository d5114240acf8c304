#pragma once

#include "ridgeline/tensor.h"

namespace ridgeline {

struct ByteRange {
  std::int64_t begin;
  std::int64_t size;
};

// From the lowest address of a view that is not empty to past its highest.
ByteRange footprint_of(const TensorView& view);

// Whether two elements of the view may share memory. Errs towards yes for strides that no slicing or permuting of a
// dense tensor gives.
bool may_overlap_itself(const TensorView& view);

// Whether the views may share memory. Disjoint slices of one tensor, such as the column blocks of a fused projection,
// do not; other interleavings err towards yes.
bool may_overlap(const TensorView& a, const TensorView& b);

}  // namespace ridgeline
