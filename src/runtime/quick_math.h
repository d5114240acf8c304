// One instruction each on a GPU, within 2 units in the last place. Subnormal results become zero there.
#pragma once

#include <cmath>
#include <numbers>

#include "runtime/portable.h"

namespace ridgeline {

constexpr float kLog2E = std::numbers::log2e_v<float>;

RIDGELINE_HOST_DEVICE float quick_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return std::exp2(x);
#endif
}

RIDGELINE_HOST_DEVICE float quick_reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

RIDGELINE_HOST_DEVICE float inverse_sqrt(float x) {
#ifdef __CUDA_ARCH__
  return rsqrtf(x);
#else
  return 1 / std::sqrt(x);
#endif
}

// Clamped to [0, 1], which a GPU does within the instruction before. NaN gives 0.
RIDGELINE_HOST_DEVICE float saturated(float x) {
#ifdef __CUDA_ARCH__
  return __saturatef(x);
#else
  return std::fmin(std::fmax(x, 0.0F), 1.0F);
#endif
}

// Unlike fminf, this gives NaN if x is.
RIDGELINE_HOST_DEVICE float at_most(float x, float limit) {
#ifdef __CUDA_ARCH__
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
  return x;
#else
  return x > limit ? limit : x;
#endif
}

}  // namespace ridgeline
