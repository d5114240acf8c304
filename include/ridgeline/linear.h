// Linear layers whose weights are quantised.
#pragma once

#include <optional>
#include <variant>

#include "ridgeline/fp8.h"
#include "ridgeline/mxfp4.h"

namespace ridgeline {

// [N, K]. In fp8 its blocks are 128 x 128.
using QuantizedWeight = std::variant<Fp8View, Mxfp4View>;

struct LinearOptions {
  std::optional<TensorView> bias = {};  // [N], in fp16, bf16 or fp32
  // Beside an fp8 weight, more than 32 tokens in 16 bits may be rounded as quantize_fp8 does, for the fp8 tensor cores.
  bool allow_fp8 = true;
};

// out = x @ weight' + bias, for x [..., K] and out [..., N], both in fp16, bf16 or fp32. Any strides will do.
void linear(const Context& context, const TensorView& out, const TensorView& x, const QuantizedWeight& weight,
            const LinearOptions& options = {});

// dx = dy @ weight.
void linear_backward(const Context& context, const TensorView& dx, const TensorView& dy, const QuantizedWeight& weight);

}  // namespace ridgeline
