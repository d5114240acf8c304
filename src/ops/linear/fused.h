// For a model in block-scaled fp8, whose tokens are rounded once, in the norm or the gate that makes them.
//
// Every `out` is dense, and the caller answers for its shape and memory. Rounded tokens are [tokens, columns] however
// many leading dimensions x has, with scales in blocks of 1 x 128.
#pragma once

#include <optional>

#include "ridgeline/linear.h"

namespace ridgeline::ops::linear {

// The result is that of rms_norm() and quantize_fp8(). Returns false, with nothing queued, where linear() would never
// round such tokens, or the kernel does not take them.
bool try_rounding_norm(const Context& context, const TensorView& out, const Fp8View& rounded, const TensorView& x,
                       const TensorView& weight, float eps, float weight_offset);

// The result is that of linear(), for an x that has been rounded already.
void linear_of_rounded(const Context& context, const TensorView& out, const TensorView& x, const Fp8View& rounded,
                       const Fp8View& weight, const std::optional<TensorView>& bias);

struct MlpWeights {
  Fp8View gate;
  Fp8View up;
  Fp8View down;
};

// The result is that of linear() and swiglu(). Returns false, with nothing queued, unless linear() would round the
// tokens of all three layers.
bool try_mlp(const Context& context, const TensorView& out, const TensorView& x, const std::optional<Fp8View>& rounded,
             const MlpWeights& weights);

}  // namespace ridgeline::ops::linear
