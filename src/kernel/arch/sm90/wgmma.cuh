// The warpgroup matrix instruction: acc[64, N] += a[64, 32 bytes] * b[N, 32 bytes]'.
#pragma once

#include <cstdint>

#include "kernel/arch/ptx_text.h"
#include "kernel/arch/sm90/wgmma_widths.cuh"
#include "kernel/fragment.cuh"
#include "ridgeline/dtype.h"

namespace ridgeline::gpu {

constexpr int kWgmmaRows = 64;
constexpr int kWgmmaDepthBytes = 32;

// Which index of an operand is contiguous. Only 16-bit operands may be mn-major.
enum class Major : std::uint8_t { k, mn };

template <DType kDType, Major kMajorIndex = Major::k, int kBoxDepth = 64, int kLine = 128>
struct OperandFormat {
  static constexpr DType kType = kDType;
  static constexpr Major kMajor = kMajorIndex;
  static constexpr int kLineBytes = kLine;
  static_assert(kMajor == Major::k || (size_of(kType) == 2 && kLineBytes == 128));
  static_assert(kLineBytes == 64 || kLineBytes == 128);

  // An operand is made of swizzled lines, aligned to 1024 bytes. A k-major one has a line for each row. An
  // mn-major one has boxes of 64 rows, each with a line for each of kBoxDepth values of k.
  // Returns the descriptor of the `step`th 32 bytes of k, given the operand's shared address over 16.
  static __device__ __forceinline__ std::uint64_t descriptor(std::uint32_t address_over_16, int step) {
    constexpr std::uint32_t kStep = (kMajor == Major::k ? kWgmmaDepthBytes : 16 * 128) / 16;
    constexpr std::uint32_t kToNextBox = kMajor == Major::k ? 0 : (kBoxDepth * 128 / 16) << 16;
    constexpr std::uint64_t kSwizzledGroupsOf8Lines = std::uint64_t{kLineBytes == 128 ? 0x40000040U : 0x80000020U}
                                                      << 32;
    return kSwizzledGroupsOf8Lines | (address_over_16 + kToNextBox + (static_cast<std::uint32_t>(step) * kStep));
  }
};

// In a cluster the upper bits of a shared address name the block, and a descriptor has no room for them.
__device__ __forceinline__ std::uint32_t descriptor_address(std::uint32_t shared_address) {
  return (shared_address & 0x3FFFFU) / 16;
}

namespace detail {

constexpr char type_letter(DType dtype, int index) {
  return (dtype == DType::fp16   ? "f16 "
          : dtype == DType::bf16 ? "bf16"
          : dtype == DType::e4m3 ? "e4m3"
                                 : "e5m2")[index];
}

// The parts of the instruction's text that depend on the formats.
template <class A, class B>
struct WgmmaText {
  static constexpr bool kHalf = size_of(A::kType) == 2;
  static constexpr char a(int i) { return type_letter(A::kType, i); }
  static constexpr char b(int i) { return type_letter(B::kType, i); }
  static constexpr char flag(Major major) { return major == Major::mn ? '1' : '0'; }
  static constexpr char if_half(char letter) { return kHalf ? letter : ' '; }

  // clang-format off
  static constexpr char kTypes[] = {'k', kHalf ? '1' : '3', kHalf ? '6' : '2', '.', 'f', '3', '2',
                                    '.', a(0), a(1), a(2), a(3), '.', b(0), b(1), b(2), b(3), '\0'};
  // clang-format on
  static constexpr char kTransposes[] = {if_half(','), if_half(flag(A::kMajor)), if_half(','), if_half(flag(B::kMajor)),
                                         '\0'};
  static constexpr char kTransposeOfB[] = {if_half(','), if_half(flag(B::kMajor)), '\0'};
};

template <int kWidth>
struct Wgmma;

#define RIDGELINE_DEFINE_WGMMA(width, a_at, b_at, accumulate_at, types_at, transposes_at, ...)                \
  template <>                                                                                                 \
  struct Wgmma<width> {                                                                                       \
    template <class Text>                                                                                     \
    static __device__ __forceinline__ void issue(float (&acc)[(width) / 2], std::uint64_t a, std::uint64_t b, \
                                                 int accumulate) {                                            \
      asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %" #accumulate_at                                        \
                   ", 0;\n"                                                                                   \
                   "wgmma.mma_async.sync.aligned.m64n" #width "%" #types_at " {" RIDGELINE_NAMES_##width      \
                   "}, %" #a_at ", %" #b_at ", p, 1, 1%" #transposes_at ";\n}"                                \
                   : RIDGELINE_SUMS_##width(acc)                                                              \
                   : "l"(a), "l"(b), "r"(accumulate), RIDGELINE_TEXT(Text::kTypes),                           \
                     RIDGELINE_TEXT(Text::kTransposes));                                                      \
    }                                                                                                         \
  };
RIDGELINE_FOR_EACH_WGMMA_WIDTH(RIDGELINE_DEFINE_WGMMA)
#undef RIDGELINE_DEFINE_WGMMA

}  // namespace detail

// A warpgroup's [64, kWidth] accumulators: a fragment for each warp, one below the other.
template <int kWidth>
struct Accumulator : Fragment<kWidth> {
  using Fragment<kWidth>::values;

  // Queues the GEMM of one line's worth of k. Without `accumulate` it replaces the accumulators.
  template <class A, class B>
  __device__ __forceinline__ void multiply_async(std::uint32_t a, std::uint32_t b, bool accumulate) {
#pragma unroll
    for (int step = 0; step < A::kLineBytes / kWgmmaDepthBytes; ++step) {
      detail::Wgmma<kWidth>::template issue<detail::WgmmaText<A, B>>(values, A::descriptor(a, step),
                                                                     B::descriptor(b, step), accumulate || step > 0);
    }
  }

  // The compiler does not know that wgmma is asynchronous. This keeps ordinary accesses on their side of a wait.
  __device__ __forceinline__ void pin() {
#pragma unroll
    for (float& value : values) asm volatile("" : "+f"(value)::"memory");
  }
};

__device__ __forceinline__ void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Returns once at most the newest kPending committed groups are still running.
template <int kPending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Stores 8 consecutive accumulator values, packed in pairs. Lane l gives the address of 16 bytes: row l % 16 of its
// warp's 16, from column 8 * (l / 16) of the 16.
__device__ __forceinline__ void store_patch(std::uint32_t address, const std::uint32_t (&pairs)[4]) {
  asm volatile("stmatrix.sync.aligned.x4.m8n8.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(pairs[0]),
               "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
}

// The same, transposed. Lane l gives the address of 16 bytes: column
// 8 * (l / 16) + l % 8 of the 16, from row 8 * (l / 8 % 2) of its warp's 16.
__device__ __forceinline__ void store_transposed(std::uint32_t address, const std::uint32_t (&pairs)[4]) {
  asm volatile("stmatrix.sync.aligned.x4.trans.m8n8.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(pairs[0]),
               "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
}

}  // namespace ridgeline::gpu
