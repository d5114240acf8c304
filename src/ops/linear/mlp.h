// A SwiGLU MLP in block-scaled fp8, which rounds its tokens once for two layers, and its hidden values in their gate.
#pragma once

#include "ridgeline/linear.h"

namespace ridgeline::ops::linear {

struct MlpWeights {
  Fp8View gate;
  Fp8View up;
  Fp8View down;
};

// `out` is dense, with x's shape and dtype, and the caller answers for the memory. The result is that of linear() and
// swiglu(). Returns false, with nothing queued, unless linear() would round the tokens of all three layers.
bool try_mlp(const Context& context, const TensorView& out, const TensorView& x, const MlpWeights& weights);

}  // namespace ridgeline::ops::linear
