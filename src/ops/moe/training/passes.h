// The passes round the grouped GEMMs of the layer in training. Rows are sorted by expert. Every tensor is a dense
// matrix of one dtype, but for those said to be fp32 or int32, and the package has checked their shapes.
#pragma once

#include <optional>

#include "ops/gated/gemms.h"

namespace ridgeline::ops::moe::training {

using gated::Gate;

// A slot is one of a token's choices. Those that name no expert come last, and belong to no group.
struct Sorted {
  TensorView tokens;   // int32 [rows]
  TensorView factors;  // fp32 [rows]: their weights
  TensorView places;   // int32 [tokens, k]: the row of each slot, or -1
  TensorView ends;     // int32 [experts]
};

struct Slots {
  TensorView ids;                  // int32 [tokens, k]
  int stride = 1;                  // from each id to the next, up to 2^16
  const float* weights = nullptr;  // if the factors have memory
  int first_expert = 0;
};

// It is stable, so that the gradients repeat.
void sort(const Context& context, const Sorted& out, const Slots& given);

// out[t, j] = by_row[places[t, j]] in fp32, or 0 for -1.
void unsort(const Context& context, const TensorView& out, const TensorView& by_row, const TensorView& places);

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
