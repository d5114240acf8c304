// For checked matrices that are not empty, on the context's device.
#pragma once

#include <optional>

#include "ridgeline/fp8.h"
#include "runtime/portable.h"

namespace ridgeline::ops::fp8 {

// The shape of a tensor's scales.
inline Dims blocks_of(Dims shape, Fp8Block block) {
  if (!shape.empty()) shape[-1] = ceil_div(shape[-1], block.columns);
  if (shape.size() > 1) shape[-2] = ceil_div(shape[-2], block.rows);
  return shape;
}

void quantize(const Context& context, const Fp8View& out, const TensorView& x, Fp8Block block);

// Of swiglu(gate, up), in blocks of 1 x 128. Only on a card, for dense 16-bit rows of whole vectors.
void quantize_gated(const Context& context, const Fp8View& out, const TensorView& gate, const TensorView& up);

// The values may be of either kind of fp8, or fp16, bf16 or fp32.
void widen(const Context& context, const TensorView& out, const TensorView& values,
           const std::optional<TensorView>& scales, Fp8Block block);

}  // namespace ridgeline::ops::fp8
