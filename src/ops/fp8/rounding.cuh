// How a block of values becomes e4m3 under one scale.
#pragma once

#include <cuda_fp8.h>

#include <cfloat>
#include <cstdint>

#include "runtime/portable.h"

namespace ridgeline::ops::fp8 {

// For a block whose largest magnitude has these bits.
RIDGELINE_HOST_DEVICE float scale_for(int peak) {
  const float scale = __builtin_bit_cast(float, peak) / 448;
  return peak == 0 ? 1 : scale < FLT_MIN ? FLT_MIN : scale;
}

// Of x(first) to x(first + 3).
template <class Value>
__device__ __forceinline__ std::uint32_t round_four(Value x, int first, float scale) {
  const float inverse = __frcp_rn(scale);
  const auto quotient = [&](int i) {  // one correction rounds it as a division would
    const float rough = x(first + i) * inverse;
    return fmaf(fmaf(-rough, scale, x(first + i)), inverse, rough);
  };
  return __nv_fp8x4_e4m3(float4{quotient(0), quotient(1), quotient(2), quotient(3)}).__x;
}

}  // namespace ridgeline::ops::fp8
