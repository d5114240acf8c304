// fp8 with a scale for each block of values.
#pragma once

#include <cstdint>

#include "ridgeline/context.h"
#include "ridgeline/tensor.h"

namespace ridgeline {

// Of the last two dimensions. Those at the far edges may be cut short.
struct Fp8Block {
  std::int64_t rows = 1;
  std::int64_t columns = 128;
};

// A tensor [..., R, C], each of whose elements is a value times its block's scale. A vector counts as one row.
struct Fp8View {
  TensorView values;  // e4m3
  TensorView scales;  // fp32 [..., R / rows, C / columns], rounded up
};

// x is fp16, bf16 or fp32. A block's scale is its largest magnitude over 448, or 1 if that is zero, and its values
// round to nearest. A block with an infinity or NaN becomes NaN.
void quantize_fp8(const Context& context, const Fp8View& out, const TensorView& x, Fp8Block block = {});

// out is fp16, bf16 or fp32.
void dequantize_fp8(const Context& context, const TensorView& out, const Fp8View& x, Fp8Block block = {});

}  // namespace ridgeline
