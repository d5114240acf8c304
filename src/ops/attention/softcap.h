// cap * tanh(x / cap), to 4e-6 of the result. tanh.approx has 11 bits, too few for a cap that is far above the scores,
// and it would compete with the softmax for the special function unit.
#pragma once

#include <cmath>

#include "runtime/quick_math.h"

namespace ridgeline::ops::attention {

class SoftCap {
 public:
  SoftCap() = default;
  explicit SoftCap(float cap) : cap_(cap), inverse_(1 / cap) {
    if (cap < 0x1p-24F || cap > 0x1p28F) return;  // its fourth power must fit
    small_ = kSmall * cap;
    cubic_ = kCubic / (cap * cap);
    quintic_ = kQuintic / (cap * cap * cap * cap);
  }

  RIDGELINE_HOST_DEVICE bool present() const { return cap_ != 0; }
  float cap() const { return cap_; }

  // Each form is dearer than the one before it, and has a wider range.
  RIDGELINE_HOST_DEVICE bool is_small(float x) const { return fabsf(x) < small_; }
  RIDGELINE_HOST_DEVICE float of_small(float x) const { return x * fmaf(fmaf(quintic_, x * x, cubic_), x * x, 1); }

  RIDGELINE_HOST_DEVICE bool is_medium(float x) const { return fabsf(x * inverse_) < 1.1F; }
  RIDGELINE_HOST_DEVICE float of_medium(float x) const {
    const float u = (x * inverse_) * (x * inverse_);
    const float high = fmaf(fmaf(-0.00259112F, u, 0.015605715F), u, -0.05068756F);
    return x * fmaf(fmaf(fmaf(high, u, 0.13253465F), u, -0.333268F), u, 1);
  }

  RIDGELINE_HOST_DEVICE float of(float x) const {
    const float ratio = x * inverse_;
    const float factor = fmaf(fmaf(kQuintic, ratio * ratio, kCubic), ratio * ratio, 1);
    const float tanh = fmaf(-2, quick_reciprocal(quick_exp2(2 * kLog2E * ratio) + 1), 1);
    return (fabsf(ratio) < kSmall ? x : tanh) * (fabsf(ratio) < kSmall ? factor : cap_);
  }

  // The derivative, from the result. It is zero for a hidden score.
  RIDGELINE_HOST_DEVICE float slope(float capped) const {
    const float tanh = capped * inverse_;
    return saturated(fmaf(-tanh, tanh, 1));
  }

 private:
  static constexpr float kSmall = 0.35F;
  static constexpr float kCubic = -0.3330079F;
  static constexpr float kQuintic = 0.12460565F;

  float cap_ = 0;  // zero if there is none
  float inverse_ = 0;
  float small_ = 0;
  float cubic_ = 0;
  float quintic_ = 0;
};

}  // namespace ridgeline::ops::attention
