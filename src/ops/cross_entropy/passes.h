// The small kernels round a linear head's loss.
#pragma once

#include "ridgeline/context.h"
#include "ridgeline/tensor.h"

namespace ridgeline::ops::cross_entropy {

// Adds the rows, which are contiguous, to the running sums, and rounds those into out.
void add_columns(const Context& context, const TensorView& out, float* sums, const TensorView& rows, bool is_first);

// Multiplies a dense, aligned gradient by one fp32 element. A factor of 1 costs no pass over memory.
void rescale(const Context& context, const TensorView& gradient, const TensorView& factor);

}  // namespace ridgeline::ops::cross_entropy
