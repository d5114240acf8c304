#pragma once

#include <cstdint>
#include <optional>

#include "ridgeline/context.h"
#include "ridgeline/tensor.h"

namespace ridgeline {

// gelu is the erf form.
enum class Activation : std::uint8_t { none, relu, leaky_relu, gelu, silu };

// `fast` permits narrower sums, whose error grows with K. It changes two kinds of product:
//   fp8: Hopper's tensor cores keep about 13 mantissa bits. `exact` moves their sum into fp32 after every 128 terms.
//   fp16 into fp16: the sums may be fp16 too, and then overflow past 65504.
enum class Accumulation : std::uint8_t { exact, fast };

struct MatmulOptions {
  std::optional<TensorView> bias = {};  // [N] or [..., 1, N]; fp16, bf16 or fp32, but fp64 if out is
  Activation activation = Activation::none;
  std::optional<TensorView> scale_a = {};  // fp32: one element, or one a row of a as [M] or [..., M, 1]
  std::optional<TensorView> scale_b = {};  // fp32: one element, or one a column of b as [N] or [..., 1, N]
  Accumulation accumulation = Accumulation::exact;
  float negative_slope = 0.01F;  // of leaky_relu
  bool allow_tf32 = false;       // fp32 operands may be rounded to 11 bits, for the tensor cores
};

// out = activation(scale_a * scale_b * (a @ b) + bias), rounded once.
//
// Two fp8 operands may instead have block scales, [..., M, K / 128] and [..., K / 128, N / 128] with the counts rounded
// up. Each multiplies its own block of a or b.
//
// a is [..., M, K], b is [..., K, N] and out is [..., M, N]; the leading dimensions of a and b broadcast to out's.
// Any extent may be zero and any strides will do, but out may overlap neither itself nor an input.
//
//   a, b                         out
//   both fp16, bf16 or fp32      fp16, bf16 or fp32
//   each e4m3 or e5m2            fp16, bf16 or fp32
//   both int8                    fp16, bf16 or fp32, from the exact sum; or int32, modulo 2^32 and with no options
//   both fp64                    fp64; no scales or activation
void matmul(const Context& context, const TensorView& out, const TensorView& a, const TensorView& b,
            const MatmulOptions& options = {});

}  // namespace ridgeline
