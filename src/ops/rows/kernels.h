#pragma once

#include "ops/rows/ops.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::rows {

const KernelTable<Problem>& kernels(Op op, bool batch_invariant = false);

void run_cpu(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::rows
