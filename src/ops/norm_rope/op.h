// rms_norm over each head, and then rope on the head's two halves, in one pass over memory.
#pragma once

#include <optional>

#include "ridgeline/context.h"
#include "ridgeline/tensor.h"

namespace ridgeline::ops::norm_rope {

// Every tensor has one 16-bit dtype, and rows that are dense and start on 16 bytes.
struct Inputs {
  TensorView x;       // [batch, length, heads, dim], where dim is 64, 128 or 256
  TensorView weight;  // [dim]
  TensorView cos;     // [batch or 1, length, dim or dim / 2]
  TensorView sin;
  float eps;
  float weight_offset;
};

void forward(const Context& context, const TensorView& out, const Inputs& inputs);

void backward(const Context& context, const TensorView& dx, const std::optional<TensorView>& dweight,
              const TensorView& dy, const Inputs& inputs);

}  // namespace ridgeline::ops::norm_rope
