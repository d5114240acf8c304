// MXFP4's numbers: e2m1 codes and e8m0 scales.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "ridgeline/mxfp4.h"
#include "runtime/portable.h"

namespace ridgeline::ops::mxfp4 {

constexpr int kBlockValues = 32;
constexpr int kBlockBytes = 16;
constexpr int kScaleBias = 127;
constexpr int kNanScale = 255;

// These order as the magnitudes do, with NaN above infinity.
RIDGELINE_HOST_DEVICE int magnitude_bits(float value) {
  int bits = 0;
  std::memcpy(&bits, &value, sizeof(bits));
  return bits & 0x7FFFFFFF;
}

RIDGELINE_HOST_DEVICE float value_of_scale(int scale) {
  // 2^-127 is subnormal in fp32, and the same bit turns an infinity into NaN.
  const int bits = (scale << 23) | (scale == 0 || scale == kNanScale ? 1 << 22 : 0);
  float value = 0;
  std::memcpy(&value, &bits, sizeof(value));
  return value;
}

RIDGELINE_HOST_DEVICE float value_of_code(int code) {
  constexpr unsigned kHalves = 0xC8643210;  // a digit for each magnitude
  const float magnitude = 0.5F * static_cast<float>((kHalves >> (4 * (code & 7))) & 15);
  return (code & 8) != 0 ? -magnitude : magnitude;
}

// For a block whose largest magnitude_bits are `peak`.
RIDGELINE_HOST_DEVICE int scale_for(int peak, Mxfp4Scaling scaling) {
  const int exponent = peak >> 23;
  if (exponent == 255) return kNanScale;
  const bool would_clip = (peak & 0x7FFFFF) > 0x400000;  // 6 is 1.5 * 2^2
  const int scale = exponent - 2 + (scaling == Mxfp4Scaling::unclipped && would_clip ? 1 : 0);
  return scale < 0 ? 0 : scale;
}

// Counts the midpoints passed. Those that lead to an even code count when only reached.
RIDGELINE_HOST_DEVICE int nearest_code(float value) {
  const float size = std::fabs(value);
  return (std::signbit(value) ? 8 : 0) + (size > 0.25F) + (size >= 0.75F) + (size > 1.25F) + (size >= 1.75F) +
         (size > 2.5F) + (size >= 3.5F) + (size > 5.0F);
}

}  // namespace ridgeline::ops::mxfp4
