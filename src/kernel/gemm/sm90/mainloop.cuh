// The two ends of the Hopper GEMM's pipeline: a producer warp's loads, and a consumer warpgroup's loop over k.
#pragma once

#include <array>

#include "kernel/arch/sm90/tma.cuh"
#include "kernel/arch/sm90/wgmma_registers.cuh"
#include "kernel/pipeline/pipeline.cuh"

namespace ridgeline::gemm {

// Ids for gpu::sync_threads.
constexpr int kStartBarrier = 0;
constexpr int kLeadBarrier = 1;
constexpr int kFirstConsumerBarrier = 2;
constexpr int kFirstTurnBarrier = 5;

// They come first in dynamic shared memory.
struct Stages {
  gpu::SlotBarriers* barriers;
  int count;
  unsigned bytes;  // of each
};

class Producer {
 public:
  __device__ __forceinline__ explicit Producer(const Stages& stages)
      : pipeline_(stages.barriers, stages.count), stage_bytes_(stages.bytes) {}

  // Calls visit(work_tile, is_last), which must fill() its stages.
  template <class Scheduler, class Visit>
  __device__ __forceinline__ void run(Scheduler& scheduler, Visit visit) {
    scheduler.for_each(visit, pipeline_);
    drain();
  }

  __device__ __forceinline__ void drain() { pipeline_.wait_until_drained(); }

  // One lane calls load(stage, k, full) for each step, after which the stage gets that many bytes.
  template <class Load>
  __device__ __forceinline__ void fill(int k, int k_of_step, int steps, int bytes, Load load) {
#pragma unroll 1
    do {
      std::byte* const stage = gpu::dynamic_shared_memory() + (pipeline_.slot() * stage_bytes_);
      gpu::Barrier& full = pipeline_.wait_empty();
      if (gpu::elect_one()) {  // only now, since a loop that the whole warp runs stays in uniform registers
        load(stage, k, full);
        full.arrive_expecting(bytes);
      }
      __syncwarp();
      k += k_of_step;
      pipeline_.advance();
    } while (--steps > 0);
  }

 private:
  gpu::PipelineWriter pipeline_;
  unsigned stage_bytes_;
};

// Operand policies. A and B are the gpu::OperandFormat of wgmma's two operands, which says whether each is K-major.
template <class A, class B>
struct FromShared {};

struct Unscaled {
  __device__ __forceinline__ auto operator()(int /*slot*/) const {
    return [](int /*panel*/) { return [](int /*value*/) { return 1.0F; }; };
  }
};

// Each step's result is added to the accumulator in true fp32, since the tensor cores keep fewer bits for fp8.
// scales(slot)(panel)(i) is the factor of a thread's ith value.
template <class A, class B, class Scales = Unscaled>
struct Promoted {
  Scales scales = {};
};

// The same for a narrow panel, which leaves registers for two steps' results.
template <class A, class B, class Scales>
struct Overlapped {
  Scales scales;
};

// The accumulator is rescaled in place after each step. ratios(step) gives a factor for each of a thread's two rows.
template <class A, class B, class Ratios>
struct Rescaled {
  Ratios ratios;
};

// A Source reads a thread's part of A in load(stage), and widens or transposes it in move_into(Source::Operand&).
template <class Source, class B>
struct ThroughRegisters {
  Source source;
};

// With kTakesTurns, two consumers take turns at the tensor cores, so that one prepares its operand or rescales while
// the other multiplies.
template <bool kTakesTurns>
class Mainloop {
 public:
  // The offsets are those of this consumer's operands in a stage. `writers` is as PipelineReader takes it.
  __device__ __forceinline__ Mainloop(const Stages& stages, unsigned writers, int consumer, unsigned a_offset,
                                      unsigned b_offset)
      : pipeline_(stages.barriers, stages.count, writers),
        stage_bytes_(stages.bytes),
        consumer_(consumer),
        b_(gpu::descriptor_address(gpu::shared_address(gpu::dynamic_shared_memory())) + (b_offset / 16)),
        a_(b_ + (a_offset / 16) - (b_offset / 16)) {}

  __device__ __forceinline__ int stages() const { return pipeline_.slots(); }

  // Calls visit(work_tile, is_last), which must multiply() its stages.
  template <class Scheduler, class Visit>
  __device__ __forceinline__ void run(Scheduler& scheduler, Visit visit) {
    if (consumer_ == 1) end_turn();
    scheduler.for_each(visit, pipeline_);
    if (consumer_ == 0) wait_for_turn();
  }

  // Leaves the last step in flight, for finish(). A stage is released only once the wgmmas that read it have retired.
  // Panels are 64 rows of A each. A call may go on from the `first` step at which a finished one ended.
  template <class A, class B, class Panel, int kPanels, class During>
  __device__ __forceinline__ int multiply(FromShared<A, B>, Panel (&acc)[kPanels], int steps, During during,
                                          int first = 0) {
    int running = 0;
    int step = first;
#pragma unroll 1
    do {
      pipeline_.wait_full();
      gpu::wgmma_begin();
#pragma unroll
      for (int p = 0; p < kPanels; ++p) multiply_panel<A, B>(acc[p], p, /*accumulate=*/step > 0);
      gpu::wgmma_commit();
      gpu::wgmma_wait<1>();
      if (step > first) pipeline_.release(running);
      running = pipeline_.slot();
      pipeline_.advance();
      during(step);
    } while (++step < steps);
    return running;
  }

  template <class Accumulator>
  __device__ __forceinline__ void finish(Accumulator& acc, int last_stage) {
    gpu::wgmma_wait<0>();
    acc.pin();
    pipeline_.release(last_stage);
  }

  // The other consumer has the tensor cores while this one adds. It does all else while its own wgmmas run.
  template <class A, class B, class Scales, class Panel, int kPanels>
  __device__ __forceinline__ void multiply(Promoted<A, B, Scales> operands, Panel (&acc)[kPanels], int steps) {
#pragma unroll
    for (Panel& panel : acc) panel = {};
    Panel part;
    pipeline_.wait_full();
    auto scales = operands.scales(pipeline_.slot());
    const auto step = [&](bool goes_on) {
      const int running = pipeline_.slot();
#pragma unroll
      for (int p = 0; p < kPanels; ++p) {
        gpu::wgmma_begin();
        multiply_panel<A, B>(part, p, /*accumulate=*/false);
        gpu::wgmma_commit();
        const auto factors = scales(p);
        if (p == kPanels - 1) pipeline_.advance();
        if (p == kPanels - 1 && goes_on) {
          pipeline_.wait_full();
          scales = operands.scales(pipeline_.slot());
        }
        gpu::wgmma_wait<0>();
        part.pin();
        if (p == kPanels - 1) pipeline_.release(running);
        add_scaled(acc[p], part, factors);
      }
    };
    // With scales, the way round a loop outlasts the other consumer's wgmmas.
    constexpr int kRound = 4;
#pragma unroll 1
    for (; !std::is_same_v<Scales, Unscaled> && steps >= kRound; steps -= kRound) {
#pragma unroll
      for (int i = 1; i <= kRound; ++i) step(i < kRound || steps > kRound);
    }
#pragma unroll 1
    for (; steps > 0; --steps) step(steps > 1);
  }

  // A step is added while the next one runs. ptxas allows nothing in flight round a loop, so they go in rounds.
  template <class A, class B, class Scales, class Panel>
  __device__ __forceinline__ void multiply(Overlapped<A, B, Scales> operands, Panel (&acc)[1], int steps) {
    constexpr int kRound = 8;
    acc[0] = {};
#pragma unroll 1
    for (; steps >= kRound; steps -= kRound) add_round<A, B, kRound>(operands.scales, acc[0]);
#pragma unroll 1
    for (; steps >= 2; steps -= 2) add_round<A, B, 2>(operands.scales, acc[0]);
    if (steps > 0) add_round<A, B, 1>(operands.scales, acc[0]);
  }

  // All that can be done before a step ends is done then, so that the other consumer's turn hides the rest.
  template <class A, class B, class Ratios, class Panel>
  __device__ __forceinline__ void multiply(Rescaled<A, B, Ratios> operands, Panel& acc, int steps, int first) {
    pipeline_.wait_full();
    int step = first;
#pragma unroll 1
    do {
      wait_for_turn();
      gpu::wgmma_begin();
      multiply_panel<A, B>(acc, 0, /*accumulate=*/step > 0);
      gpu::wgmma_commit();
      end_turn();
      const auto ratios = operands.ratios(step);
      const int running = pipeline_.slot();
      pipeline_.advance();
      if (step + 1 < steps) pipeline_.wait_full();
      finish(acc, running);
#pragma unroll
      for (int i = 0; i < Panel::kValues; ++i) acc.values[i] *= ratios[i / 2 % 2];
      acc.pin();
    } while (++step < steps);
  }

  // Each step is read while the one before it runs. Nothing stays in flight from step to step, since ptxas would then
  // hold registers for each width's operand at once.
  template <class Source, class B, class Panel, class During>
  __device__ __forceinline__ void multiply(ThroughRegisters<Source, B> operands, Panel& acc, int steps, During during,
                                           int first = 0) {
    const auto load_next = [&] {
      pipeline_.wait_full();
      operands.source.load(gpu::dynamic_shared_memory() + (pipeline_.slot() * stage_bytes_));
    };
    load_next();
    int step = first;
#pragma unroll 1
    do {
      typename Source::Operand a;
      operands.source.move_into(a);
      const int running = pipeline_.slot();
      const std::uint32_t b = b_ + to_stage();
      pipeline_.advance();
      wait_for_turn();
      gpu::wgmma_begin();
      gpu::multiply_from_registers<B>(acc, a, b, /*accumulate=*/step > 0);
      gpu::wgmma_commit();
      end_turn();
      if (step + 1 < steps) load_next();
      gpu::wgmma_wait<0>();
      pipeline_.release(running);
      during(step);
    } while (++step < steps);
    acc.pin();
  }

 private:
  template <class Panel, class Factors>
  static __device__ __forceinline__ void add_scaled(Panel& acc, const Panel& part, const Factors& factors) {
#pragma unroll
    for (int i = 0; i < Panel::kValues; ++i) acc.values[i] += part.values[i] * factors(i);
    acc.pin();
  }

  template <class A, class B, int kSteps, class Scales, class Panel>
  __device__ __forceinline__ void add_round(const Scales& scales, Panel& acc) {
    Panel parts[2];
    decltype(scales(0)(0)) factors[2];
    int slots[2];
#pragma unroll
    for (int step = 0; step <= kSteps; ++step) {
      const int own = step % 2;
      if (step < kSteps) {
        pipeline_.wait_full();
        gpu::wgmma_begin();
        multiply_panel<A, B>(parts[own], 0, /*accumulate=*/false);
        gpu::wgmma_commit();
        slots[own] = pipeline_.slot();
        factors[own] = scales(slots[own])(0);
        pipeline_.advance();
      }
      if (step == 0) continue;
      step < kSteps ? gpu::wgmma_wait<1>() : gpu::wgmma_wait<0>();
      parts[1 - own].pin();
      pipeline_.release(slots[1 - own]);
      add_scaled(acc, parts[1 - own], factors[1 - own]);
    }
  }

  __device__ __forceinline__ std::uint32_t to_stage() const { return pipeline_.slot() * (stage_bytes_ / 16); }

  template <class A, class B, class Panel>
  __device__ __forceinline__ void multiply_panel(Panel& acc, int panel, bool accumulate) {
    constexpr std::uint32_t kToNextPanel = gpu::kWgmmaRows * A::kLineBytes / 16;
    acc.template multiply_async<A, B>(a_ + to_stage() + (panel * kToNextPanel), b_ + to_stage(), accumulate);
  }

  __device__ __forceinline__ void wait_for_turn() const {
    if (kTakesTurns) gpu::sync_threads(kFirstTurnBarrier + consumer_, 2 * gpu::kWarpgroupThreads);
  }
  __device__ __forceinline__ void end_turn() const {
    if (kTakesTurns) gpu::signal_threads(kFirstTurnBarrier + 1 - consumer_, 2 * gpu::kWarpgroupThreads);
  }

  gpu::PipelineReader pipeline_;
  unsigned stage_bytes_;
  int consumer_;
  std::uint32_t b_;  // descriptor addresses in the first stage
  std::uint32_t a_;
};

}  // namespace ridgeline::gemm
