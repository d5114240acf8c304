#pragma once

#include "ops/cross_entropy/problem.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::cross_entropy {

const KernelTable<Problem>& kernels();

void run_sm80_block(const Problem& problem, const Call& call);
void run_cpu(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::cross_entropy
