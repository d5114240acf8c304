// wgmma with its first operand in registers, as for the weights of attention.
#pragma once

#include "kernel/arch/sm90/wgmma.cuh"
#include "kernel/operand_word.cuh"

namespace ridgeline::gpu {

// A warpgroup's [64, kDepth] first operand, in a 16-bit or 8-bit dtype. Of the latter, only e4m3 can be packed from
// accumulators.
template <DType kDType, int kDepth>
struct RegisterOperand {
  static constexpr DType kType = kDType;
  static constexpr int kSteps = kDepth * size_of(kDType) / kWgmmaDepthBytes;
  static constexpr int kWords = 4 * kSteps;
  std::uint32_t words[kSteps][4];

  __device__ __forceinline__ void clear() {
#pragma unroll
    for (int i = 0; i < kWords; ++i) set(i, 0);
  }

  __device__ __forceinline__ void pack(const Accumulator<kDepth>& acc) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) set(i, operand_word<kDType>(i, [&](int at) { return acc.values[at]; }));
  }

  __device__ __forceinline__ float sum_of_word(int i) const {
    using Element = HalfOf<kDType>;
    return unpack<Element>(words[i / 4][i % 4], 0) + unpack<Element>(words[i / 4][i % 4], 1);
  }

  __device__ __forceinline__ void set(int i, std::uint32_t word) {
    asm volatile("" : "+r"(word)::"memory");  // keeps the write ahead of the next wgmma_begin
    words[i / 4][i % 4] = word;
  }
};

namespace detail {

#define RIDGELINE_DEFINE_WGMMA(width, a0, a1, a2, a3, b_at, accumulate_at, types_at, transpose_at)                    \
  template <class Text>                                                                                               \
  __device__ __forceinline__ void issue_from_registers(float (&acc)[(width) / 2], const std::uint32_t (&a)[4],        \
                                                       std::uint64_t b, int accumulate) {                             \
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %" #accumulate_at                                                  \
                 ", 0;\n"                                                                                             \
                 "wgmma.mma_async.sync.aligned.m64n" #width "%" #types_at " {" RIDGELINE_NAMES_##width                \
                 "}, {%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #b_at ", p, 1, 1%" #transpose_at ";\n}"             \
                 : RIDGELINE_SUMS_##width(acc)                                                                        \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(accumulate), RIDGELINE_TEXT(Text::kTypes), \
                   RIDGELINE_TEXT(Text::kTransposeOfB));                                                              \
  }
RIDGELINE_FOR_EACH_WGMMA_WIDTH(RIDGELINE_DEFINE_WGMMA)
#undef RIDGELINE_DEFINE_WGMMA

}  // namespace detail

// Queues acc += a * b. `a` is read while the GEMM runs, so it may not be written before the wait.
template <class B, DType kDType, int kDepth, int kWidth>
__device__ __forceinline__ void multiply_from_registers(Accumulator<kWidth>& acc,
                                                        const RegisterOperand<kDType, kDepth>& a, std::uint32_t b,
                                                        bool accumulate) {
#pragma unroll
  for (int step = 0; step < a.kSteps; ++step) {
    detail::issue_from_registers<detail::WgmmaText<OperandFormat<kDType>, B>>(
        acc.values, a.words[step], B::descriptor(b, step), accumulate || step > 0);
  }
}

}  // namespace ridgeline::gpu
