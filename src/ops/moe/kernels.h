#pragma once

#include "ops/moe/problem.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::moe {

const KernelTable<Problem>& kernels(bool batch_invariant = false);

// On the CPU or any card.
void run_scalar(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::moe
