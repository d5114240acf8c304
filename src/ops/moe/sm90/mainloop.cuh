// A consumer warpgroup's sums over one job: 32 pairs of rows of weights, times up to 256 tokens. The weights are
// wgmma's first operand, so the tokens are padded only to 16, and MXFP4 can be widened in registers.
#pragma once

#include <type_traits>

#include "cuda/sm90/ring.cuh"
#include "cuda/sm90/tma.cuh"
#include "cuda/sm90/wgmma_registers.cuh"
#include "ops/moe/sm90/passes.h"

namespace ridgeline::ops::moe::sm90 {

// Each is half a step.
using Fp8Operand = gpu::RegisterOperand<DType::e5m2, ToE5m2::kColumns / 2>;
using Bf16Operand = gpu::RegisterOperand<DType::bf16, ToBf16::kColumns / 2>;

// A thread's part of a step of packed weights.
struct Codes {
  std::uint32_t words[ToE5m2::kWords];
  std::uint32_t scales[ToE5m2::kWords / 4];

  __device__ __forceinline__ std::uint32_t scale(unsigned index) const {
    return pick_bytes(scales[index / 4], 0, 0x4440U + (index % 4));
  }
};

__device__ __forceinline__ void widen(Fp8Operand& operand, const Codes& codes, int half) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto [low, high] = ToE5m2::widen(codes.words[(4 * half) + i], codes.scale((4 * half) + i));
    const int first = (4 * (i / 2)) + (i % 2);
    operand.set(first, low);
    operand.set(first + 2, high);
  }
}

__device__ __forceinline__ void widen(Bf16Operand& operand, const Codes& codes, int half) {
#pragma unroll
  for (int i = 0; i < Bf16Operand::kWords; ++i) {
    const std::uint32_t pair = ToBf16::widen(codes.words[(2 * half) + (i / 4)])[i % 4];
    // A row's two multipliers, of which the instruction itself picks one.
    const auto both = __builtin_bit_cast(__nv_bfloat162_raw, (i % 2 == 0 ? codes.scales[0] << 7U : codes.scales[0] >> 1U) & 0x7F807F80U);
    const __nv_bfloat162 product = __hmul2(__builtin_bit_cast(__nv_bfloat162_raw, pair), half == 0 ? __low2bfloat162(both) : __high2bfloat162(both));
    operand.set(i, reinterpret_cast<const std::uint32_t&>(product));
  }
}

// A stage's header, which only a task's first stage fills in.
struct Stages {
  gpu::SlotBarriers barriers[kMaxStages];
  Task tasks[kMaxStages];
};

template <Encoding kEncoding, int kMostRows>
class Multiplier {
 public:
  // `thread` counts the consumers' threads.
  __device__ __forceinline__ Multiplier(const Product& product, Stages& stages, const Ring& ring, int consumer,
                                        int thread)
      : product_(product),
        tasks_(stages.tasks),
        ring_(stages.barriers, ring.stages, kClusterBlocks),
        stage_bytes_(ring.stage_bytes),
        consumer_(consumer),
        thread_(thread) {
    if (consumer == 1) end_turn();
  }

  // Follow with multiply(), or with finish() if there is none.
  __device__ __forceinline__ Task wait_for_task() {
    ring_.wait_full();
    return tasks_[ring_.slot()];
  }

  __device__ __forceinline__ void finish() {
    ring_.release(ring_.slot());
    if (consumer_ == 0) wait_for_turn();
  }

  // Each width has a loop of its own, on the first of the sums.
  template <int kRows = kRowsStep>
  __device__ __forceinline__ void multiply(gpu::Accumulator<kMostRows>& sums, int rows) {
    if constexpr (kRows < kMostRows) {
      if (rows > kRows) return multiply<kRows + kRowsStep>(sums, rows);
    }
    auto& used = reinterpret_cast<gpu::Accumulator<kRows>&>(sums);
    if constexpr (is_packed(kEncoding)) {
      run_packed(used);
    } else {
      run_dense(used);
    }
  }

 private:
  using Format = gpu::OperandFormat<multiplies_fp8(kEncoding) ? DType::e4m3 : DType::bf16>;
  using Operand = std::conditional_t<multiplies_fp8(kEncoding), Fp8Operand, Bf16Operand>;
  static constexpr int kToRows = Ring::rows_at(kEncoding) / 16;
  static constexpr bool kTakesTurns = is_packed(kEncoding) && kMostRows == kMaxTileRows;

  __device__ __forceinline__ const std::byte* stage() const {
    return gpu::dynamic_shared_memory() + (ring_.slot() * stage_bytes_);
  }
  __device__ __forceinline__ std::uint32_t descriptor() const {
    return gpu::descriptor_address(gpu::shared_address(stage()));
  }
  __device__ __forceinline__ std::uint32_t tokens() const { return descriptor() + kToRows; }

  __device__ __forceinline__ void wait_for_turn() const {
    if (kTakesTurns) gpu::sync_threads(3 + consumer_, 2 * gpu::kWarpgroupThreads);
  }
  __device__ __forceinline__ void end_turn() const {
    if (kTakesTurns) gpu::signal_threads(4 - consumer_, 2 * gpu::kWarpgroupThreads);
  }

  // One consumer widens its next step while the other multiplies. Nothing stays in flight from step to step, since
  // ptxas would then hold registers for each width's operand at once.
  template <int kRows>
  __device__ __forceinline__ void run_packed(gpu::Accumulator<kRows>& sums) {
    Codes codes = wait_for_codes();
#pragma unroll 1
    for (int step = 0; step < product_.in.lines.steps; ++step) {
      Operand halves[2];
      widen(halves[0], codes, 0);
      widen(halves[1], codes, 1);
      const std::uint32_t rows = tokens();
      const int slot = ring_.slot();
      ring_.advance();
      wait_for_turn();
      gpu::wgmma_begin();
      gpu::multiply_from_registers<Format>(sums, halves[0], rows, /*accumulate=*/step > 0);
      gpu::multiply_from_registers<Format>(sums, halves[1], rows + (kLineBytes / 32), /*accumulate=*/true);
      gpu::wgmma_commit();
      end_turn();
      if (step + 1 < product_.in.lines.steps) codes = wait_for_codes();
      gpu::wgmma_wait<0>();
      ring_.release(slot);
    }
    sums.pin();
  }

  template <int kRows>
  __device__ __forceinline__ void run_dense(gpu::Accumulator<kRows>& sums) {
    const int to_weights = consumer_ * gpu::kWgmmaRows * kLineBytes / 16;
    int last_slot = 0;
#pragma unroll 1
    for (int step = 0; step < product_.in.lines.steps; ++step, ring_.advance()) {
      ring_.wait_full();
      gpu::wgmma_begin();
      sums.template multiply_async<Format, Format>(descriptor() + to_weights, tokens(), /*accumulate=*/step > 0);
      gpu::wgmma_commit();
      gpu::wgmma_wait<1>();
      if (step > 0) ring_.release(last_slot);
      last_slot = ring_.slot();
    }
    gpu::wgmma_wait<0>();
    sums.pin();
    ring_.release(last_slot);
  }

  __device__ __forceinline__ Codes wait_for_codes() {
    ring_.wait_full();
    const std::byte* weights = stage();
    using Packed = std::conditional_t<multiplies_fp8(kEncoding), ToE5m2, ToBf16>;
    Codes codes{};
#pragma unroll
    for (int word = 0; word < Packed::kWords; word += 4) {
      const uint4 four = *reinterpret_cast<const uint4*>(weights + StepLayout<Packed>::word_at(thread_, word));
      memcpy(&codes.words[word], &four, sizeof(four));
    }
    using Scales = std::conditional_t<Packed::kWords == 8, uint2, std::uint32_t>;
    const Scales scales = *reinterpret_cast<const Scales*>(weights + StepLayout<Packed>::scales_at(thread_));
    memcpy(codes.scales, &scales, sizeof(scales));
    return codes;
  }

  const Product& product_;
  const Task* tasks_;
  gpu::RingReader ring_;
  int stage_bytes_;
  int consumer_;
  int thread_;
};

}  // namespace ridgeline::ops::moe::sm90
