// From fp8 and e2m1 to 16 bits, which is exact.
#pragma once

#include <cuda_fp8.h>

#include "kernel/fragment.cuh"

namespace ridgeline::gpu {

template <DType kDType>
__device__ __forceinline__ std::uint32_t widen(__nv_fp8x2_storage_t pair, DType from) {
  const __half2 both =
      from == DType::e4m3 ? __nv_cvt_fp8x2_to_halfraw2(pair, __NV_E4M3) : __nv_cvt_fp8x2_to_halfraw2(pair, __NV_E5M2);
  if constexpr (kDType == DType::fp16) return reinterpret_cast<const std::uint32_t&>(both);
  // Nothing needs rounding, and a permutation is quicker than a conversion.
  return __byte_perm(__float_as_uint(__low2float(both)), __float_as_uint(__high2float(both)), 0x7632);
}

template <DType kDType>
__device__ __forceinline__ uint4 widen(ushort4 pairs, DType from) {
  return {widen<kDType>(pairs.x, from), widen<kDType>(pairs.y, from), widen<kDType>(pairs.z, from),
          widen<kDType>(pairs.w, from)};
}

template <class T>
__device__ __forceinline__ std::array<std::uint32_t, 2> widen_e4m3(std::uint32_t four) {
  constexpr DType kDType = std::is_same_v<T, __half> ? DType::fp16 : DType::bf16;
  return {widen<kDType>(static_cast<__nv_fp8x2_storage_t>(four), DType::e4m3),
          widen<kDType>(static_cast<__nv_fp8x2_storage_t>(four >> 16U), DType::e4m3)};
}

constexpr unsigned kMostFoldedScale = 128;

// Eight codes as pairs of bf16, under an e8m0 scale. A code's bits are moved to where they make its value times 2^-126,
// subnormal ones included. With kFolds one factor both undoes that and scales, which a larger scale would overflow.
template <bool kFolds = false>
__device__ __forceinline__ std::array<std::uint32_t, 4> widen_e2m1(std::uint32_t codes, std::uint32_t scale) {
  const auto as_pair = [](std::uint32_t bits) { return __nv_bfloat162(__builtin_bit_cast(__nv_bfloat162_raw, bits)); };
  const auto power = [](std::uint32_t exponent) { return exponent * 0x800080U; };
  const std::uint32_t exact = power(scale) | (scale == 0 || scale == 255 ? 0x400040U : 0);  // 2^-127 and NaN
  std::array<std::uint32_t, 4> pairs;
#pragma unroll
  for (unsigned i = 0; i < 4; ++i) {
    std::uint32_t spread = 0;  // a selector of 8 repeats a byte's top bit, which is clear
    asm("prmt.b32 %0, %1, %2, %3;"
        : "=r"(spread)
        : "r"(codes & 0x0F0F0F0FU), "r"(codes >> 4U & 0x0F0F0F0FU), "r"(0x8480U + (0x101U * i)));
    __nv_bfloat162 values =
        __hmul2(as_pair(spread * 0x1040U & 0x81C081C0U), as_pair(power(126 + (kFolds ? scale : 127))));
    if (!kFolds) values = __hmul2(values, as_pair(exact));
    pairs[i] = __builtin_bit_cast(std::uint32_t, static_cast<__nv_bfloat162_raw>(values));
  }
  return pairs;
}

}  // namespace ridgeline::gpu
