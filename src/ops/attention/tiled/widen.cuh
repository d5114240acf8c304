// From fp8 to 16 bits, which is exact.
#pragma once

#include <cuda_fp8.h>

#include "kernel/fragment.cuh"

namespace ridgeline::ops::attention {

template <DType kDType>
__device__ __forceinline__ std::uint32_t widen(__nv_fp8x2_storage_t pair, DType from) {
  const __half2 both =
      from == DType::e4m3 ? __nv_cvt_fp8x2_to_halfraw2(pair, __NV_E4M3) : __nv_cvt_fp8x2_to_halfraw2(pair, __NV_E5M2);
  if constexpr (kDType == DType::fp16) return reinterpret_cast<const std::uint32_t&>(both);
  return gpu::pack_pair<kDType>(__low2float(both), __high2float(both));
}

template <DType kDType>
__device__ __forceinline__ uint4 widen(ushort4 pairs, DType from) {
  return {widen<kDType>(pairs.x, from), widen<kDType>(pairs.y, from), widen<kDType>(pairs.z, from),
          widen<kDType>(pairs.w, from)};
}

}  // namespace ridgeline::ops::attention
