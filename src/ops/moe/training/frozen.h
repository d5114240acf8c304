// The backward pass of frozen MXFP4 experts, which reads their packed bytes.
#pragma once

#include "ops/moe/problem.h"

namespace ridgeline::ops::moe::training {

// The problem's `out` gets the gradient of x, and `dweights`, which is dense fp32, that of the routing weights. The
// first GEMM is repeated, so the forward pass need keep nothing. Returns false, with nothing queued, unless the card is
// a Hopper, both weights are packed for bf16, b2 is bf16 or absent, and dout is aligned bf16.
bool try_frozen_backward(const Context& context, const Problem& problem, const TensorView& dout, float* dweights);

}  // namespace ridgeline::ops::moe::training
