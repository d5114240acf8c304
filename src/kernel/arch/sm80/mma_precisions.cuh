// mma.sync in the precisions beyond mma.cuh's. Each adds a[16, k] * b[8, k]' to a warp's acc[16, 8], with registers in
// the same order as there; a register holds 4 bytes of consecutive k, or one double.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

#include "kernel/arch/sm80/mma.cuh"
#include "ridgeline/dtype.h"

namespace ridgeline::gpu {

#define RIDGELINE_MMA(form, sum)                                                                  \
  asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : sum(acc[0]), sum(acc[1]), sum(acc[2]), sum(acc[3])                                        \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// The accumulators are pairs of fp16.
__device__ __forceinline__ void mma_fp16_sums(std::uint32_t (&acc)[2], const std::uint32_t (&a)[4],
                                              const std::uint32_t (&b)[2]) {
  asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
      : "+r"(acc[0]), "+r"(acc[1])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// The tensor cores would truncate, which biases a sum.
__device__ __forceinline__ std::uint32_t round_to_tf32(std::uint32_t bits) {
  std::uint32_t rounded = 0;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(__uint_as_float(bits)));
  return rounded;
}

__device__ __forceinline__ void mma_tf32(float (&acc)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  RIDGELINE_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
}

// The accumulators wrap.
__device__ __forceinline__ void mma_int8(std::uint32_t (&acc)[4], const std::uint32_t (&a)[4],
                                         const std::uint32_t (&b)[2]) {
  RIDGELINE_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
}

// The even (`odd` = 0) or odd bytes of a word as a pair of fp16, which holds every fp8 value and NaN exactly.
template <DType kDType>
__device__ __forceinline__ std::uint32_t widen_alternate_bytes(std::uint32_t word, int odd) {
  if constexpr (kDType == DType::e5m2) {
    return __byte_perm(word, 0, odd != 0 ? 0x3414 : 0x2404);
  } else {
    // fp16 has one more bit of exponent, which is set for NaN alone.
    std::uint32_t magnitudes = word & 0x7F7F7F7FU;
    magnitudes |= (magnitudes + 0x01010101U) & 0x80808080U;
    const std::uint32_t bits = ((odd != 0 ? magnitudes >> 1U : magnitudes << 7U) & 0x7F807F80U) |
                               ((odd != 0 ? word : word << 8U) & 0x80008000U);
    const __half2 rebiased = __hmul2(reinterpret_cast<const __half2&>(bits), __float2half2_rn(256));
    return reinterpret_cast<const std::uint32_t&>(rebiased);
  }
}

template <DType kA, DType kB>
__device__ __forceinline__ void native_mma_fp8(float (&acc)[4], const std::uint32_t (&a)[4],
                                               const std::uint32_t (&b)[2]) {
  // NOLINTBEGIN(bugprone-branch-clone): it does not read the instructions
  if constexpr (kA == DType::e4m3 && kB == DType::e4m3) {
    RIDGELINE_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  } else if constexpr (kA == DType::e4m3) {
    RIDGELINE_MMA("m16n8k32.row.col.f32.e4m3.e5m2.f32", "+f");
  } else if constexpr (kB == DType::e4m3) {
    RIDGELINE_MMA("m16n8k32.row.col.f32.e5m2.e4m3.f32", "+f");
  } else {
    RIDGELINE_MMA("m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
  }
  // NOLINTEND(bugprone-branch-clone)
}

// Ada's fp8 tensor cores keep about 13 bits of a sum.
#if __CUDA_ARCH__ == 890
constexpr bool kNarrowFp8Sums = true;
#else
constexpr bool kNarrowFp8Sums = false;
#endif

template <DType kA, DType kB>
__device__ __forceinline__ void mma_fp8(float (&acc)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
#if __CUDA_ARCH__ == 890 || __CUDA_ARCH__ >= 1200
  native_mma_fp8<kA, kB>(acc, a, b);
#else  // Hopper and B200 too, whose fp8 tensor cores mma.sync does not reach
#pragma unroll
  for (int odd = 0; odd < 2; ++odd) {
    const auto of_a = [&](int i) { return widen_alternate_bytes<kA>(a[i], odd); };
    const auto of_b = [&](int i) { return widen_alternate_bytes<kB>(b[i], odd); };
    mma_16x8x16<__half>(acc, {of_a(0), of_a(1), of_a(2), of_a(3)}, {of_b(0), of_b(1)});
  }
#endif
}

#undef RIDGELINE_MMA

// Hopper needs the larger shape for its full rate, and older cards lack it.
__device__ __forceinline__ void mma_fp64(double (&acc)[4], const double (&a)[4], const double (&b)[2]) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(acc[0]), "+d"(acc[1]), "+d"(acc[2]), "+d"(acc[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(acc[2 * (i % 2)]), "+d"(acc[(2 * (i % 2)) + 1])
        : "d"(a[i]), "d"(b[i / 2]));
  }
#endif
}

}  // namespace ridgeline::gpu
