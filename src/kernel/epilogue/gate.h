// SwiGLU with gpt-oss's options, and its derivatives.
#pragma once

#include "kernel/epilogue/activations.h"
#include "ridgeline/moe.h"

namespace ridgeline {

// NaN passes through.
RIDGELINE_HOST_DEVICE float clamped(float x, float limit) { return -at_most(-at_most(x, limit), limit); }

RIDGELINE_HOST_DEVICE float apply_gate(const Swiglu& swiglu, float gate, float linear) {
  gate = at_most(gate, swiglu.limit);
  linear = clamped(linear, swiglu.limit);
  return gate * sigmoid(gate, swiglu.alpha) * (linear + swiglu.linear_offset);
}

// Replaces the two by their slopes, times `factor`. As in torch, a value at its limit still has one.
RIDGELINE_HOST_DEVICE void differentiate_gate(const Swiglu& swiglu, float& gate, float& linear, float factor) {
  const float low_gate = at_most(gate, swiglu.limit);
  const float opening = sigmoid(low_gate, swiglu.alpha);
  const float slope = opening * (1 + (swiglu.alpha * low_gate * (1 - opening)));
  gate = gate > swiglu.limit ? 0 : factor * slope * (clamped(linear, swiglu.limit) + swiglu.linear_offset);
  linear = fabsf(linear) > swiglu.limit ? 0 : factor * low_gate * opening;
}

}  // namespace ridgeline
