// A consumer warpgroup's sums over k.
#pragma once

#include "kernel/arch/sm90/wgmma_precisions.cuh"
#include "ops/matmul/epilogue.h"
#include "ops/matmul/sm90/block.cuh"
#include "ops/matmul/sm90/sums.cuh"
#include "ops/matmul/sm90/tf32_panel.cuh"

namespace ridgeline::ops::matmul::sm90 {

template <Tile kTile>
class Multiplier {
 public:
  __device__ __forceinline__ Multiplier(const Parameters& parameters, Place<kTile> place)
      : parameters_(parameters),
        place_(place),
        pipeline_(bookkeeping<kTile>(parameters).stages, parameters.stages, neighbours_of_block(parameters)),
        a_(gpu::descriptor_address(gpu::shared_address(gpu::dynamic_shared_memory()))),
        b_(a_ + (parameters.operands[1].stage_offset / 16) + (place.consumer * kTile.panels() * kPanelStride)) {}

  // Calls after_issuing(step) during each step but those of exact fp8, and before_the_end() during the last.
  template <class AfterIssuing, class BeforeTheEnd>
  __device__ __forceinline__ void multiply(Sums<kTile>& sums, int steps, AfterIssuing after_issuing,
                                           BeforeTheEnd before_the_end) {
    using E4m3 = gpu::OperandFormat<DType::e4m3>;
    using E5m2 = gpu::OperandFormat<DType::e5m2>;
    if constexpr (kTile.can_promote()) {
      if (parameters_.mainloop == Mainloop::fp8_exact) {
        with_formats<E4m3, E5m2>([&]<class A, class B>(A, B) { accumulate_promoting<A, B>(sums, steps); });
        before_the_end();
        return;
      }
    }

    int last_stage = 0;
    const auto loop = [&]<class A, class B>(A, B) { last_stage = accumulate<A, B>(sums.panels, steps, after_issuing); };
    if (parameters_.mainloop == Mainloop::fp16) {
      with_formats<gpu::OperandFormat<DType::fp16>, gpu::OperandFormat<DType::fp16, gpu::Major::mn>>(loop);
    } else if (parameters_.mainloop == Mainloop::bf16) {
      with_formats<gpu::OperandFormat<DType::bf16>, gpu::OperandFormat<DType::bf16, gpu::Major::mn>>(loop);
    } else {
      with_formats<E4m3, E5m2>(loop);
    }
    before_the_end();
    finish(sums, last_stage);
  }

  // The same for the extra precisions. Sums that go to an int32 output are left as a float's bits.
  // Each kind of sum starts at zero only so that ptxas does not keep the other kinds' registers alive beside it.
  template <class AfterIssuing, class BeforeTheEnd>
  __device__ __forceinline__ void multiply_extra(Sums<kTile>& sums, int steps, AfterIssuing after_issuing,
                                                 BeforeTheEnd before_the_end) {
    static_assert(kTile.panels() == 1);
    constexpr int kValues = Sums<kTile>::Panel::kValues;
    float (&values)[kValues] = sums.panels[0].values;
    const auto sum_into = [&]<class A, class B>(auto& panels, A, B) {
      const int last_stage = accumulate<A, B>(panels, steps, after_issuing);
      before_the_end();
      finish(panels[0], last_stage);
    };

    if (parameters_.mainloop == Mainloop::int8) {
      gpu::WordAccumulator<DType::int32, kTile.rows> integers[1] = {};
      sum_into(integers, gpu::OperandFormat<DType::int8>{}, gpu::OperandFormat<DType::int8>{});
#pragma unroll
      for (int i = 0; i < kValues; ++i) values[i] = __uint_as_float(integers[0].words[i]);
      if (parameters_.out.dtype != DType::int32) {
        sums.transform([](float bits, int, int) { return float_of_sum(__float_as_uint(bits)); });
      }
      return;
    }
    if constexpr (kTile.can_sum_in_fp16()) {
      if (parameters_.mainloop == Mainloop::fp16_sums) {
        gpu::WordAccumulator<DType::fp16, kTile.rows> pairs[1] = {};
        with_formats<gpu::OperandFormat<DType::fp16>, gpu::OperandFormat<DType::fp16, gpu::Major::mn>>(
            [&](auto a, auto b) { sum_into(pairs, a, b); });
#pragma unroll
        for (int i = 0; i < kValues; ++i) values[i] = gpu::unpack<__half>(pairs[0].words[i / 2], i % 2);
        return;
      }
    }
    sums.transform([](float, int, int) { return 0.0F; });
    if (parameters_.operands[1].k_major) {
      sum_into(sums.panels, gpu::Tf32{}, gpu::Tf32{});
    } else {
      accumulate_through_registers(sums.panels[0], steps, after_issuing);
      before_the_end();
    }
  }

 private:
  static constexpr std::uint32_t kPanelStride = kPanelColumns * kLineBytes / 16;

  // The formats are part of the instruction, so each pair has its own small loop. They share the rest of the kernel.
  template <class Plain, class Option, class Loop>
  __device__ __forceinline__ void with_formats(Loop loop) {
    if (parameters_.operands[0].optional_format) {
      parameters_.operands[1].optional_format ? loop(Option{}, Option{}) : loop(Option{}, Plain{});
    } else {
      parameters_.operands[1].optional_format ? loop(Plain{}, Option{}) : loop(Plain{}, Plain{});
    }
  }

  template <class A, class B, class Panel>
  __device__ __forceinline__ void multiply_panel(Panel& target, int panel, bool accumulate) {
    const std::uint32_t stage = pipeline_.slot() * (parameters_.stage_bytes / 16);
    target.template multiply_async<B, A>(b_ + stage + (panel * kPanelStride), a_ + stage, accumulate);
  }

  // Keeps one step in flight, and returns the last one's stage. A stage is released only once the wgmmas that read it
  // have retired.
  template <class A, class B, class Panel, class AfterIssuing>
  __device__ __forceinline__ int accumulate(Panel (&panels)[kTile.panels()], int steps, AfterIssuing after_issuing) {
    int running = 0;
    int step = 0;
#pragma unroll 1
    do {
      pipeline_.wait_full();
      gpu::wgmma_begin();
#pragma unroll
      for (int p = 0; p < kTile.panels(); ++p) multiply_panel<A, B>(panels[p], p, /*accumulate=*/step > 0);
      gpu::wgmma_commit();
      gpu::wgmma_wait<1>();
      if (step > 0) pipeline_.release(running);
      running = pipeline_.slot();
      pipeline_.advance();
      after_issuing(step);
    } while (++step < steps);
    return running;
  }

  template <class Target>
  __device__ __forceinline__ void finish(Target& target, int last_stage) {
    gpu::wgmma_wait<0>();
    target.pin();
    pipeline_.release(last_stage);
  }

  // Each step's share of b is loaded while the step before it runs.
  template <class AfterIssuing>
  __device__ __forceinline__ void accumulate_through_registers(typename Sums<kTile>::Panel& sums, int steps,
                                                               AfterIssuing after_issuing) {
    const std::byte* const first_panel =
        gpu::dynamic_shared_memory() + parameters_.operands[1].stage_offset + (place_.consumer * kBoxBytes);
    Tf32Panel next(place_.warp);
    const auto load_next = [&] {
      pipeline_.wait_full();
      next.load(first_panel + (pipeline_.slot() * parameters_.stage_bytes));
    };
    load_next();
    int step = 0;
#pragma unroll 1
    do {
      Tf32Panel::Operand b;
      next.move_into(b);
      const int running = pipeline_.slot();
      gpu::wgmma_begin();
      gpu::multiply_from_registers<gpu::Tf32>(sums, b, a_ + (running * (parameters_.stage_bytes / 16)), step > 0);
      gpu::wgmma_commit();
      pipeline_.advance();
      if (step + 1 < steps) load_next();
      finish(sums, running);
      after_issuing(step);
    } while (++step < steps);
  }

  // Adds each step's product into true fp32 sums. The other consumer has the tensor cores in the meantime.
  template <class A, class B>
  __device__ __forceinline__ void accumulate_promoting(Sums<kTile>& sums, int steps) {
    sums.transform([](float, int, int) { return 0.0F; });
    typename Sums<kTile>::Panel part;
#pragma unroll 1
    do {
      pipeline_.wait_full();
#pragma unroll
      for (int p = 0; p < kTile.panels(); ++p) {
        gpu::wgmma_begin();
        multiply_panel<A, B>(part, p, /*accumulate=*/false);
        gpu::wgmma_commit();
        gpu::wgmma_wait<0>();
        part.pin();
        if (p == kTile.panels() - 1) pipeline_.release(pipeline_.slot());
#pragma unroll
        for (int i = 0; i < part.kValues; ++i) sums.panels[p].values[i] += part.values[i];
        sums.panels[p].pin();
      }
      pipeline_.advance();
    } while (--steps > 0);
  }

  const Parameters& parameters_;
  Place<kTile> place_;
  gpu::PipelineReader pipeline_;
  std::uint32_t a_;  // descriptor addresses in the first stage
  std::uint32_t b_;
};

}  // namespace ridgeline::ops::matmul::sm90
