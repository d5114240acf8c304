#pragma once

#include "ops/matmul/problem.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::matmul {

const KernelTable<Problem>& kernels();

void run_sm80_scalar(const Problem& problem, const Call& call);
void run_cpu(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::matmul
