// The forms of wgmma that only matmul has: tf32 operands, and accumulators in int32 or fp16.
#pragma once

#include "kernel/arch/sm90/wgmma_registers.cuh"

namespace ridgeline::gpu {

// Four-byte operands are multiplied as tf32.
using Tf32 = OperandFormat<DType::fp32>;

namespace detail {

template <>
struct WgmmaText<Tf32, Tf32> {
  static constexpr char kTypes[] = "k8.f32.tf32.tf32";
  static constexpr char kTransposes[] = "";
  static constexpr char kTransposeOfB[] = "";
};

template <DType kSum>
struct SumText {
  static constexpr char kTypes[] = "k32.s32.s8.s8";
  static constexpr char kSigns[] = "";
};

template <>
struct SumText<DType::fp16> {
  static constexpr char kTypes[] = "k16.f16.f16.f16";
  static constexpr char kSigns[] = ", 1, 1";
};

// clang-format off
#define RIDGELINE_WORDS_16(d, i) \
  "+r"((d)[i]), "+r"((d)[(i) + 1]), "+r"((d)[(i) + 2]), "+r"((d)[(i) + 3]), \
  "+r"((d)[(i) + 4]), "+r"((d)[(i) + 5]), "+r"((d)[(i) + 6]), "+r"((d)[(i) + 7])
#define RIDGELINE_WORDS_32(d, i) RIDGELINE_WORDS_16(d, i), RIDGELINE_WORDS_16(d, (i) + 8)
#define RIDGELINE_WORDS_64(d, i) RIDGELINE_WORDS_32(d, i), RIDGELINE_WORDS_32(d, (i) + 16)
#define RIDGELINE_WORDS_128(d, i) RIDGELINE_WORDS_64(d, i), RIDGELINE_WORDS_64(d, (i) + 32)
#define RIDGELINE_WORDS_256(d, i) RIDGELINE_WORDS_128(d, i), RIDGELINE_WORDS_128(d, (i) + 64)

// `list` is the width whose fp32 accumulators take as many registers.
#define RIDGELINE_DEFINE_WGMMA(width, list, a_at, b_at, accumulate_at, types_at, signs_at, transposes_at)          \
  template <class Sum, class Formats>                                                                              \
  __device__ __forceinline__ void issue_into_words(Wgmma<width>, std::uint32_t (&acc)[(list) / 2],                \
                                                   std::uint64_t a, std::uint64_t b, int accumulate) {             \
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %" #accumulate_at ", 0;\n"                                      \
                 "wgmma.mma_async.sync.aligned.m64n" #width "%" #types_at " {" RIDGELINE_NAMES_##list "}, "        \
                 "%" #a_at ", %" #b_at ", p%" #signs_at "%" #transposes_at ";\n}"                                  \
                 : RIDGELINE_WORDS_##list(acc, 0)                                                                 \
                 : "l"(a), "l"(b), "r"(accumulate), RIDGELINE_TEXT(Sum::kTypes), RIDGELINE_TEXT(Sum::kSigns),      \
                   RIDGELINE_TEXT(Formats::kTransposes));                                                          \
  }
// clang-format on
RIDGELINE_DEFINE_WGMMA(16, 16, 8, 9, 10, 11, 12, 13)
RIDGELINE_DEFINE_WGMMA(64, 64, 32, 33, 34, 35, 36, 37)
RIDGELINE_DEFINE_WGMMA(128, 64, 32, 33, 34, 35, 36, 37)
RIDGELINE_DEFINE_WGMMA(128, 128, 64, 65, 66, 67, 68, 69)
RIDGELINE_DEFINE_WGMMA(256, 128, 64, 65, 66, 67, 68, 69)
RIDGELINE_DEFINE_WGMMA(256, 256, 128, 129, 130, 131, 132, 133)
#undef RIDGELINE_DEFINE_WGMMA

}  // namespace detail

// As Accumulator, for the int32 accumulators of int8, or for fp16 accumulators in pairs.
template <DType kSum, int kWidth>
struct WordAccumulator {
  std::uint32_t words[kWidth * size_of(kSum) / 8];

  template <class A, class B>
  __device__ __forceinline__ void multiply_async(std::uint32_t a, std::uint32_t b, bool accumulate) {
#pragma unroll
    for (int step = 0; step < A::kLineBytes / kWgmmaDepthBytes; ++step) {
      detail::issue_into_words<detail::SumText<kSum>, detail::WgmmaText<A, B>>(
          detail::Wgmma<kWidth>{}, words, A::descriptor(a, step), B::descriptor(b, step), accumulate || step > 0);
    }
  }

  __device__ __forceinline__ void pin() {
#pragma unroll
    for (std::uint32_t& word : words) asm volatile("" : "+r"(word)::"memory");
  }
};

}  // namespace ridgeline::gpu
