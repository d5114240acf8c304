#pragma once

#include "ops/rows/ops.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::rows {

const KernelTable<Problem>& kernels(Op op, bool batch_invariant = false);

void run_cpu(const Problem& problem, const Call& call);

// out += y, for other ops.
void add_to(const Context& context, const TensorView& out, const TensorView& y);

}  // namespace ridgeline::ops::rows
