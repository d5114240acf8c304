// The passes round the grouped GEMMs of the layer in training. Rows are sorted by expert. Every tensor is a dense
// matrix of one dtype, but for those said to be fp32 or int32, and the package has checked their shapes.
#pragma once

#include <optional>

#include "ops/gated/gemms.h"

namespace ridgeline::ops::moe::training {

using gated::Gate;

// hidden [rows, H] from both [rows, 2H].
void gate(const Context& context, const TensorView& hidden, const TensorView& both, const Gate& gate);

struct GateGradients {
  TensorView dboth;
  TensorView weighted;  // the hidden values times their row's weight, for the gradient of w2
  TensorView dweights;  // fp32 [rows]
};

// dhidden lacks the factor of its row's weight, which is fp32 [rows]. So that weight's gradient is the product of
// dhidden and the hidden values, and no expert's output need be kept.
void gate_backward(const Context& context, const GateGradients& out, const TensorView& dhidden, const TensorView& both,
                   const TensorView& weights, const Gate& gate);

// out is bf16, and has the shape of the weights, whose values it gets exactly.
void widen(const Context& context, const TensorView& out, const PackedExperts& packed);

// out[t] = sum over j of weights[t, j] * rows[places[t, j]], where places is int32 and -1 adds nothing. The weights are
// fp32, and 1 if absent.
void combine(const Context& context, const TensorView& out, const TensorView& rows, const TensorView& places,
             const std::optional<TensorView>& weights);

}  // namespace ridgeline::ops::moe::training
