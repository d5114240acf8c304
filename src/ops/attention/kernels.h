#pragma once

#include "ops/attention/problem.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::attention {

const KernelTable<Problem>& kernels(bool batch_invariant = false);
const KernelTable<BackwardProblem>& backward_kernels();

void run_cpu(const Problem& problem, const Call& call);
void run_cpu_backward(const BackwardProblem& problem, const Call& call);

}  // namespace ridgeline::ops::attention
