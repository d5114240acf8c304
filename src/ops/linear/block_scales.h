// matmul's way into this op's kernels.
#pragma once

#include "ridgeline/matmul.h"

namespace ridgeline::ops::linear {

// Whether the call can mean only that. With one block of K and of N, they are also scales of rows and of columns.
bool has_block_scales(const TensorView& a, const TensorView& b, const MatmulOptions& options);

// For such a call, which is valid but for its scales.
void matmul_with_block_scales(const Context& context, const TensorView& out, const TensorView& a, const TensorView& b,
                              const MatmulOptions& options);

}  // namespace ridgeline::ops::linear
