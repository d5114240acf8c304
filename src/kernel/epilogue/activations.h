// Activations, with the derivatives that the row ops need. NaN stays NaN in each, as in PyTorch.
#pragma once

#include <cmath>
#include <initializer_list>

#include "runtime/quick_math.h"

namespace ridgeline {

RIDGELINE_HOST_DEVICE float relu(float x) { return x < 0 ? 0 : x; }
RIDGELINE_HOST_DEVICE float leaky_relu(float x, float slope) { return x < 0 ? x * slope : x; }

// 1 / (1 + e^(-rate * x))
RIDGELINE_HOST_DEVICE float sigmoid(float x, float rate = 1) {
  return quick_reciprocal(1 + quick_exp2(x * (-kLog2E * rate)));
}

// The rest are x times a gate that rises from 0 to 1.
struct Activated {
  float value;
  float slope;
};

RIDGELINE_HOST_DEVICE Activated silu(float x) {
  const float gate = sigmoid(x);
  return {x * gate, gate + (x * gate * (1 - gate))};
}

// The normal tail is t * 2^P(t) * e^(-x^2 / 2), with P a least-squares fit. Its relative error is 1.3e-7 out to 14.
RIDGELINE_HOST_DEVICE Activated gelu(float x) {
  const float t = quick_reciprocal(1 + (0.35F * fabsf(x)));
  float series = 0.223682511F;
  for (const float term : {-1.07456926F, 1.91061796F, -1.33077758F, 0.113833737F, -0.081387619F, 0.0795903928F,
                           0.558317437F, 1.44092484F, -2.84023223F})
    series = fmaf(series, t, term);
  const float exponent = -0.5F * kLog2E * x * x;
  const float tail = t * quick_exp2(series + exponent);
  const float gate = x < 0 ? tail : 1 - tail;
  return {x * gate, gate + (0.3989423F * x * quick_exp2(exponent))};
}

// For where the tensor cores wait. The normal tail is Abramowitz and Stegun's 26.2.17, which is within 7.5e-8.
RIDGELINE_HOST_DEVICE float cheap_gelu(float x) {
  const float t = quick_reciprocal(1 + (0.2316419F * fabsf(x)));
  const float series = fmaf(fmaf(fmaf(fmaf(0.5307027F, t, -0.7265760F), t, 0.7107069F), t, -0.1422484F), t, 0.1274148F);
  const float tail = series * t * quick_exp2(-0.5F * kLog2E * x * x);
  return x * (x < 0 ? tail : 1 - tail);
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which keeps the negative tail's precision.
RIDGELINE_HOST_DEVICE Activated gelu_tanh(float x) {
  constexpr float kLinear = 1.5957691F;  // sqrt(8 / pi)
  constexpr float kCubic = 0.044715F * kLinear;
  const float square = fminf(x * x, 1e4F);  // the gate has long been flat, and infinity would make its slope NaN
  const float gate = sigmoid(x * fmaf(kCubic, square, kLinear));
  return {x * gate, gate + (x * gate * (1 - gate) * fmaf(3 * kCubic, square, kLinear))};
}

}  // namespace ridgeline
