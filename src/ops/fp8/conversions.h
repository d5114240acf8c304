// For checked matrices that are not empty, on the context's device.
#pragma once

#include <optional>

#include "ridgeline/fp8.h"
#include "runtime/kernel_table.h"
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

// Of rms_norm(x), which also goes to `normed`. Only on a card, into dense rows. Returns false, with nothing queued,
// unless x and the weight are whole vectors in one 16-bit dtype, of up to 16384 columns.
bool try_quantize_normed(const Call& call, const Fp8View& out, const TensorView& normed, const TensorView& x,
                         const TensorView& weight, float eps, float weight_offset);

// The values may be of either kind of fp8, or fp16, bf16 or fp32.
void widen(const Context& context, const TensorView& out, const TensorView& values,
           const std::optional<TensorView>& scales, Fp8Block block);

}  // namespace ridgeline::ops::fp8
