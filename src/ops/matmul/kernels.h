#pragma once

#include "ops/matmul/problem.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::matmul {

const KernelTable<Problem>& kernels();

// These add each sum up in one order, whatever the problem's other extents.
const KernelTable<Problem>& invariant_kernels();

void run_sm80_scalar(const Problem& problem, const Call& call);
void run_cpu(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::matmul
