#pragma once

#include "runtime/quick_math.h"

namespace ridgeline::ops::rows {

// x * sigmoid(x) and its derivative, from one exponential.
class Silu {
 public:
  RIDGELINE_HOST_DEVICE explicit Silu(float x) : x_(x), sigmoid_(quick_reciprocal(1 + quick_exp2(-kLog2E * x))) {}

  RIDGELINE_HOST_DEVICE float value() const { return x_ * sigmoid_; }
  RIDGELINE_HOST_DEVICE float slope() const { return sigmoid_ + (value() * (1 - sigmoid_)); }

 private:
  float x_;
  float sigmoid_;
};

}  // namespace ridgeline::ops::rows
