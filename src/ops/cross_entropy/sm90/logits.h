// A head's GEMM, whose epilogue also takes the maximum and the sum of each part of a token's logits.
#pragma once

#include "ops/cross_entropy/problem.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::cross_entropy {

// Returns false, having done nothing, where matmul would be faster. The views are as matmul takes them.
bool try_logits(const Call& call, const TensorView& logits, const Parts& parts, const TensorView& x,
                const TensorView& b, const std::optional<TensorView>& bias);

}  // namespace ridgeline::ops::cross_entropy
