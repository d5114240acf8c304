#pragma once

#include "ridgeline/context.h"
#include "ridgeline/tensor.h"

namespace ridgeline::ops::matmul {

// out += a @ b, for matrices of one dtype that the caller has checked. The product is rounded before it is added.
void add_product(const Context& context, const TensorView& out, const TensorView& a, const TensorView& b,
                 bool allow_tf32);

}  // namespace ridgeline::ops::matmul
