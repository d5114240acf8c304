#pragma once

#include <cstddef>

#include "ops/matmul/grouped/problem.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::matmul::grouped {

const KernelTable<Problem>& kernels();

Objection why_not_sm80_tiled(const Problem& problem, const DeviceFacts& device);
void run_sm80_tiled(const Problem& problem, const Call& call);
void run_sm80_scalar(const Problem& problem, const Call& call);
void run_cpu(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::matmul::grouped
