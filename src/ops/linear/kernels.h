#pragma once

#include "ops/linear/problem.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::linear {

const KernelTable<Problem>& kernels(bool batch_invariant = false);

// These two widen a slab of the weight at a time, and call matmul.
void run_widened(const Problem& problem, const Call& call);
void run_widened_backward(const Context& context, const TensorView& dx, const TensorView& dy,
                          const QuantizedWeight& weight);

}  // namespace ridgeline::ops::linear
