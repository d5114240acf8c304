// What happens to a score between q·k and the softmax, and to its gradient on the way back. Every kernel of every back
// end goes through this; tiled/score.cuh applies it to a whole fragment.
#pragma once

#include <cmath>

#include "ops/attention/mask.h"
#include "runtime/quick_math.h"

namespace ridgeline::ops::attention {

struct Score {
  float scale = 1;

  RIDGELINE_HOST_DEVICE Score scaled_by(float factor) const { return {scale * factor}; }
  // The same, with logits in units of log 2.
  RIDGELINE_HOST_DEVICE Score in_base_2() const { return scaled_by(kLog2E); }

  RIDGELINE_HOST_DEVICE float logit(float dot) const { return dot * scale; }
  RIDGELINE_HOST_DEVICE float logit(float dot, int key, const KeyRange& seen) const {
    return key >= seen.begin && key < seen.end ? logit(dot) : -INFINITY;
  }
  RIDGELINE_HOST_DEVICE float logit_minus(float dot, float reference) const { return fmaf(dot, scale, -reference); }

  // Whether the online softmax can take the dots as they are, and fold the scale into its exponents. Any other scale
  // would turn the largest into the least, or a hidden one into NaN.
  RIDGELINE_HOST_DEVICE bool folds() const { return scale > 0; }
  RIDGELINE_HOST_DEVICE float folded_scale() const { return folds() ? scale : 1; }

  // A dot's gradient is the product of these two. The second is applied once, to the finished dq and dk.
  RIDGELINE_HOST_DEVICE static float gradient(float weight, float dweight, float mean) {
    return weight * (dweight - mean);
  }
  RIDGELINE_HOST_DEVICE float gradient_scale() const { return scale; }
};

}  // namespace ridgeline::ops::attention
