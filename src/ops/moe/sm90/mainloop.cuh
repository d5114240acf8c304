// A consumer warpgroup's sums over one job: 32 pairs of rows of weights, times up to 256 tokens. The weights are
// wgmma's first operand, so the tokens are padded only to 8, and MXFP4 can be widened in registers.
#pragma once

#include "kernel/arch/sm90/tma.cuh"
#include "kernel/arch/sm90/wgmma_registers.cuh"
#include "kernel/pipeline/pipeline.cuh"
#include "ops/moe/sm90/launch.h"
#include "ops/moe/sorted/codes.cuh"

namespace ridgeline::ops::moe::sm90 {

// A stage's header, which only a task's first stage fills in.
struct Stages {
  gpu::SlotBarriers barriers[kMaxStages];
  Task tasks[kMaxStages];
};

template <Encoding kEncoding, int kMostRows>
class Multiplier {
 public:
  // `thread` counts the consumers' threads.
  __device__ __forceinline__ Multiplier(const Product& product, Stages& stages, const Pipeline& pipeline, int consumer,
                                        int thread)
      : product_(product),
        tasks_(stages.tasks),
        pipeline_(stages.barriers, pipeline.stages, kBothBlocks),
        stage_bytes_(pipeline.stage_bytes),
        consumer_(consumer),
        thread_(thread),
        staggered_(product.in.lines.steps >= pipeline.stages) {
    if (consumer == 1) end_turn();
  }

  // Follow with multiply(), or with finish() if there is none.
  __device__ __forceinline__ Task wait_for_task() {
    pipeline_.wait_full();
    return tasks_[pipeline_.slot()];
  }

  __device__ __forceinline__ void finish() {
    pipeline_.release(pipeline_.slot());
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
  using Operand =
      gpu::RegisterOperand<multiplies_fp8(kEncoding) ? DType::e5m2 : DType::bf16, FormatOf<kEncoding>::kColumns>;
  using OwnCodes = Codes<FormatOf<kEncoding>>;
  static constexpr int kToRows = Pipeline::rows_at(kEncoding) / 16;
  static constexpr int kLeadBarrier = 3;
  static constexpr int kLeadSteps = 2;  // fewer than the stages
  static constexpr bool kTakesTurns = is_packed(kEncoding) && kMostRows == kMaxTileRows;

  __device__ __forceinline__ const std::byte* stage() const {
    return gpu::dynamic_shared_memory() + (pipeline_.slot() * stage_bytes_);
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
    OwnCodes codes = wait_for_codes();
#pragma unroll 1
    for (int step = 0; step < product_.in.lines.steps; ++step) {
      Operand operand;
#pragma unroll
      for (int i = 0; i < Operand::kWords; ++i) operand.set(i, codes.widen(i / 4)[i % 4]);
      const std::uint32_t rows = tokens();
      const int slot = pipeline_.slot();
      pipeline_.advance();
      wait_for_turn();
      gpu::wgmma_begin();
      gpu::multiply_from_registers<Format>(sums, operand, rows, /*accumulate=*/step > 0);
      gpu::wgmma_commit();
      end_turn();
      if (step + 1 < product_.in.lines.steps) codes = wait_for_codes();
      gpu::wgmma_wait<0>();
      pipeline_.release(slot);
    }
    sums.pin();
  }

  // The first consumer finishes early, so that each one's epilogue hides partly behind the other's sums.
  template <int kRows>
  __device__ __forceinline__ void run_dense(gpu::Accumulator<kRows>& sums) {
    const int to_weights = consumer_ * gpu::kWgmmaRows * kLineBytes / 16;
    const int yield_step = staggered_ && consumer_ == 1 ? product_.in.lines.steps - 1 - kLeadSteps : -1;
    int last_slot = 0;
#pragma unroll 1
    for (int step = 0; step < product_.in.lines.steps; ++step, pipeline_.advance()) {
      pipeline_.wait_full();
      gpu::wgmma_begin();
      sums.template multiply_async<Format, Format>(descriptor() + to_weights, tokens(), /*accumulate=*/step > 0);
      gpu::wgmma_commit();
      gpu::wgmma_wait<1>();
      if (step > 0) pipeline_.release(last_slot);
      last_slot = pipeline_.slot();
      if (step == yield_step) gpu::sync_threads(kLeadBarrier, 2 * gpu::kWarpgroupThreads);
    }
    if (staggered_ && consumer_ == 0) gpu::signal_threads(kLeadBarrier, 2 * gpu::kWarpgroupThreads);
    gpu::wgmma_wait<0>();
    sums.pin();
    pipeline_.release(last_slot);
  }

  __device__ __forceinline__ OwnCodes wait_for_codes() {
    pipeline_.wait_full();
    return OwnCodes::read(stage(), thread_);
  }

  const Product& product_;
  const Task* tasks_;
  gpu::PipelineReader pipeline_;
  int stage_bytes_;
  int consumer_;
  int thread_;
  bool staggered_;  // in a shorter task the first consumer could signal twice before the second had waited
};

}  // namespace ridgeline::ops::moe::sm90
