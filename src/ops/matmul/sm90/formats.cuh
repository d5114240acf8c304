// Chooses the mainloop's operand policy. The formats are part of the instruction, so each pair has its own small loop,
// and they share the rest of the kernel. A tile is transposed, so b is wgmma's first operand.
#pragma once

#include "kernel/arch/sm90/wgmma_precisions.cuh"
#include "ops/matmul/epilogue.h"
#include "ops/matmul/sm90/accumulators.cuh"
#include "ops/matmul/sm90/block.cuh"
#include "ops/matmul/sm90/tf32_panel.cuh"

namespace ridgeline::ops::matmul::sm90 {

template <template <class, class> class Policy, class Plain, class Option, class Loop>
__device__ __forceinline__ void with_formats(const Parameters& parameters, Loop loop) {
  if (parameters.operands[0].optional_format) {
    parameters.operands[1].optional_format ? loop(Policy<Option, Option>{}) : loop(Policy<Plain, Option>{});
  } else {
    parameters.operands[1].optional_format ? loop(Policy<Option, Plain>{}) : loop(Policy<Plain, Plain>{});
  }
}

template <DType kDType, class Loop>
__device__ __forceinline__ void with_majors(const Parameters& parameters, Loop loop) {
  with_formats<FromShared, gpu::OperandFormat<kDType>, gpu::OperandFormat<kDType, gpu::Major::mn>>(parameters, loop);
}

// Exact fp8 does not call during(step).
template <bool kTakesFp8, Tile kTile, class During, class DuringLast>
__device__ __forceinline__ void multiply_usual(const Parameters& parameters, Mainloop<false>& mainloop,
                                               Accumulators<kTile>& acc, int steps, During during,
                                               DuringLast during_last) {
  using E4m3 = gpu::OperandFormat<DType::e4m3>;
  using E5m2 = gpu::OperandFormat<DType::e5m2>;
  if constexpr (kTakesFp8 && kTile.can_promote()) {
    if (parameters.math == Math::fp8_exact) {
      with_formats<Promoted, E4m3, E5m2>(parameters,
                                         [&](auto operands) { mainloop.multiply(operands, acc.panels, steps); });
      return during_last();
    }
  }
  int last_stage = 0;
  const auto loop = [&](auto operands) { last_stage = mainloop.multiply(operands, acc.panels, steps, during); };
  if (parameters.math == Math::fp16) {
    with_majors<DType::fp16>(parameters, loop);
  } else if (!kTakesFp8 || parameters.math == Math::bf16) {
    with_majors<DType::bf16>(parameters, loop);
  } else {
    with_formats<FromShared, E4m3, E5m2>(parameters, loop);
  }
  during_last();
  mainloop.finish(acc, last_stage);
}

// Results for an int32 output are left as a float's bits. Each kind of accumulator starts at zero only so that ptxas
// does not keep the other kinds' registers alive beside it.
template <Tile kTile, class During, class DuringLast>
__device__ __forceinline__ void multiply_extra(const Parameters& parameters, Mainloop<false>& mainloop,
                                               Accumulators<kTile>& acc, int steps, During during,
                                               DuringLast during_last) {
  static_assert(kTile.panels() == 1);
  constexpr int kValues = Accumulators<kTile>::Panel::kValues;
  float (&values)[kValues] = acc.panels[0].values;
  const auto loop = [&](auto operands, auto& panels) {
    const int last_stage = mainloop.multiply(operands, panels, steps, during);
    during_last();
    mainloop.finish(panels[0], last_stage);
  };
  if (parameters.math == Math::int8) {
    gpu::WordAccumulator<DType::int32, kTile.rows> integers[1] = {};
    loop(FromShared<gpu::OperandFormat<DType::int8>, gpu::OperandFormat<DType::int8>>{}, integers);
#pragma unroll
    for (int i = 0; i < kValues; ++i) values[i] = __uint_as_float(integers[0].words[i]);
    if (parameters.out.dtype != DType::int32)
      acc.transform([](float bits, int, int) { return float_of_sum(__float_as_uint(bits)); });
    return;
  }
  if constexpr (kTile.can_sum_in_fp16()) {
    if (parameters.math == Math::fp16_sums) {
      gpu::WordAccumulator<DType::fp16, kTile.rows> pairs[1] = {};
      with_majors<DType::fp16>(parameters, [&](auto operands) { loop(operands, pairs); });
#pragma unroll
      for (int i = 0; i < kValues; ++i) values[i] = gpu::unpack<__half>(pairs[0].words[i / 2], i % 2);
      return;
    }
  }
  acc.transform([](float, int, int) { return 0.0F; });
  if (parameters.operands[1].k_major) return loop(FromShared<gpu::Tf32, gpu::Tf32>{}, acc.panels);
  const Tf32Panel panel(parameters.operands[1].stage_offset, gpu::warp_index() - gpu::kWarpgroupWarps);
  mainloop.multiply(ThroughRegisters<Tf32Panel, gpu::Tf32>{panel}, acc.panels[0], steps, during);
  during_last();
}

}  // namespace ridgeline::ops::matmul::sm90
