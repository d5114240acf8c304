// What the kernels for two operands in fp8 share.
#pragma once

#include "ops/linear/problem.h"
#include "ops/matmul/problem.h"
#include "runtime/cuda/tensor_map.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::linear {

gpu::MappedTensor mapped(const TensorView& rows);
matmul::Problem gemm_of(const Problem& problem);

// Whether a kernel can store the results. Otherwise it leaves its sums to add_splits.
bool finishes(const matmul::Problem& gemm);

Objection why_not_block_scaled(const Problem& problem, const DeviceFacts& device);
void run_sm80_block_scaled(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::linear
