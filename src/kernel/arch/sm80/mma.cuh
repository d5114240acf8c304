#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace ridgeline::gpu {

// A warp's acc[16, 8] += a[16, 16] * b[8, 16]'. With r = lane / 4 and c = 2 * (lane % 4), each register holds a pair:
//   a: (r, c), (r + 8, c), (r, c + 8), (r + 8, c + 8)      b: (r, c), (r, c + 8)
// and the accumulators are (r, c), (r, c + 1), (r + 8, c), (r + 8, c + 1).
template <class Element>
__device__ __forceinline__ void mma_16x8x16(float (&acc)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
#define RIDGELINE_MMA(type)                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<Element, __half>) {
    RIDGELINE_MMA("f16");
  } else {
    static_assert(std::is_same_v<Element, __nv_bfloat16>);
    RIDGELINE_MMA("bf16");
  }
#undef RIDGELINE_MMA
}

}  // namespace ridgeline::gpu
