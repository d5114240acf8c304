// The GEMV. Each warp has a pipeline of its own, which runs on from one unit into the next. A block fills its pipelines
// while the previous kernel ends, so that memory does not idle between them.
//
// An instance is a class that says where a unit's weights are, and what becomes of its results.
#pragma once

#include "kernel/arch/sm80/mma.cuh"
#include "kernel/gemm/gemv/operands.cuh"
#include "kernel/launch_order.cuh"

namespace ridgeline::gemm {

// A warp's steps along k, each of a whole stage's depth.
struct Steps {
  int first;
  int stride;
  int end;
};

template <class Gemv>
class GemvPipeline {
 public:
  static constexpr GemvTile kTile = Gemv::kTile;
  using Weights = typename Gemv::Weights;

  __device__ __forceinline__ GemvPipeline(const Gemv& gemv, int first_unit, int end_unit)
      : gemv_(gemv),
        unit_(first_unit),
        end_unit_(end_unit),
        start_(threadIdx.x / gpu::kWarpThreads * kTile.stages * kTile.stage_bytes()) {}

  // Unlike fill(), this is right even while the previous kernel writes the weights.
  __device__ __forceinline__ void prefetch() const {
    const Steps steps = gemv_.steps();
    const Weights weights = gemv_.weights(unit_);
#pragma unroll 1
    for (int i = 0; i < kTile.stages; ++i) weights.prefetch(steps.first + (i * steps.stride));
  }

  // Commits a group of copies for each stage.
  __device__ __forceinline__ void fill() {
    steps_ = gemv_.steps();
    step_ = steps_.first;
    if (step_ >= steps_.end) end_unit_ = unit_;
    weights_ = gemv_.weights(unit_);
#pragma unroll 1
    for (int i = 0; i < kTile.stages; ++i) refill();
  }

  __device__ __forceinline__ const Steps& steps() const { return steps_; }

  // Call refill() after each.
  __device__ __forceinline__ typename Weights::Step take() {
    gpu::wait_for_copies<kTile.stages - 1>();
    __syncwarp();
    const typename Weights::Step step = Weights::read(gpu::dynamic_shared_memory() + offset_);
    __syncwarp();
    return step;
  }

  __device__ __forceinline__ void refill() {
    if (unit_ < end_unit_) {
      weights_.copy(gpu::shared_address(gpu::dynamic_shared_memory()) + offset_, step_, policy_);
      step_ += steps_.stride;
      if (step_ >= steps_.end) {
        step_ = steps_.first;
        if (++unit_ < end_unit_) weights_ = gemv_.weights(unit_);
      }
    }
    gpu::commit_copies();
    offset_ = offset_ == start_ + ((kTile.stages - 1) * kTile.stage_bytes()) ? start_ : offset_ + kTile.stage_bytes();
  }

 private:
  const Gemv& gemv_;
  int unit_;
  int end_unit_;
  // Not from warp_index(): with a uniform address and a policy, ptxas 13.0 emits an illegal copy.
  unsigned start_;
  unsigned offset_ = start_;
  std::uint64_t policy_ = gpu::evict_first_policy();
  Steps steps_;
  int step_;
  Weights weights_;
};

struct GemvItem {
  int unit;
  int pair;
  int token;
};

// A warp's steps of unit after unit. It reads each step's tokens while the step before is multiplied.
template <class Gemv, class Tokens>
class GemvWarp {
 public:
  static constexpr GemvTile kTile = Gemv::kTile;

  __device__ __forceinline__ GemvWarp(GemvPipeline<Gemv>& pipeline, const Tokens& tokens)
      : pipeline_(pipeline), tokens_(tokens) {
    if (pipeline.steps().first < pipeline.steps().end) load_tokens(pipeline.steps().first);
  }

  // Leaves its part of the unit's results in [tokens, pairs].
  __device__ __forceinline__ void run_unit(const Gemv& gemv, int unit, float2* results) {
    const int lane = gpu::lane_index();
    typename Gemv::Terms terms[kTile.strips][2];
#pragma unroll
    for (int i = 0; i < 2 * kTile.strips; ++i)
      terms[i / 2][i % 2] = gemv.terms(unit, (i / 2 * kStripPairs) + (lane / 4), i % 2);

    const Steps& steps = pipeline_.steps();
    float acc[kTile.strips][4] = {};
#pragma unroll 1
    for (int step = steps.first; step < steps.end;) {
      const auto weights = pipeline_.take();
      if constexpr (requires { weights.scales; }) {
        float part[1][4] = {};
        multiply(part, weights);
#pragma unroll
        for (int i = 0; i < 4; ++i) acc[0][i] += part[0][i] * (i < 2 ? weights.scales.x : weights.scales.y);
        pipeline_.refill();  // only now are there registers for it
      } else {
        pipeline_.refill();
        multiply(acc, weights);
      }
      step += steps.stride;
      load_tokens(step < steps.end ? step : steps.first);
    }

#pragma unroll
    for (int i = 0; i < 2 * kTile.strips; ++i) {
      const int strip = i / 2;
      const int token = (2 * (lane % 4)) + (i % 2);
      const auto value = [&](int half) { return gemv.apply(terms[strip][half], acc[strip][(2 * half) + (i % 2)]); };
      if (token < gemv.tokens())
        results[(token * kTile.pairs()) + (strip * kStripPairs) + (lane / 4)] = {value(0), value(1)};
    }
  }

 private:
  __device__ __forceinline__ void multiply(float (&acc)[kTile.strips][4],
                                           const typename Gemv::Weights::Step& weights) const {
#pragma unroll
    for (int i = 0; i < 4 * kTile.depth * kTile.strips; ++i) {
      const int slice = i / kTile.strips;
      const auto [a0, a1, a2, a3] = weights.operand(i % kTile.strips, slice);
      gpu::mma_16x8x16<typename Gemv::Element>(acc[i % kTile.strips], {a0, a1, a2, a3},
                                               {b_[slice / 4][2 * (slice % 4)], b_[slice / 4][(2 * (slice % 4)) + 1]});
    }
  }

  __device__ __forceinline__ void load_tokens(int step) {
#pragma unroll
    for (int i = 0; i < kTile.depth; ++i) tokens_.load(b_[i], (step * kTile.depth) + i);
  }

  GemvPipeline<Gemv>& pipeline_;
  Tokens tokens_;
  std::uint32_t b_[kTile.depth][8];
};

template <class Gemv>
__device__ __forceinline__ void run_gemv(Gemv& gemv, const GemvPlan& plan) {
  constexpr GemvTile kTile = Gemv::kTile;
  constexpr int kPairs = kTile.pairs();
  const int begin = static_cast<int>(blockIdx.x) * plan.block_units;
  const int end = min(begin + plan.block_units, plan.units);
  const int tokens = gemv.tokens();
  auto* const partials = reinterpret_cast<float2*>(gpu::dynamic_shared_memory() + kTile.pipeline_bytes());
  float2* const own_partials = partials + (gpu::warp_index() * plan.group_items);

  GemvPipeline<Gemv> pipeline(gemv, begin, end);
  GemvWarp own(pipeline, gemv.start(pipeline, gpu::dynamic_shared_memory() + plan.rows_offset));
  const auto index = static_cast<int>(threadIdx.x);
  for (int first = begin; first < end; first += plan.group) {
    const int count = min(plan.group, end - first);
    const bool has_item = index < count * tokens * kPairs;
    const GemvItem item{first + (index / kPairs / tokens), index % kPairs, index / kPairs % tokens};
    Pending residuals[2];
    if (has_item) gemv.load_residuals(residuals, item);
    for (int unit = 0; unit < count; ++unit) own.run_unit(gemv, first + unit, own_partials + (unit * tokens * kPairs));

    __syncthreads();
    if (has_item) {
      float2 sum = partials[index];
#pragma unroll
      for (int warp = 1; warp < kGemvWarps; ++warp) {
        const float2 part = partials[(warp * plan.group_items) + index];
        sum = {sum.x + part.x, sum.y + part.y};
      }
      gemv.store(item, sum, residuals);
    }
    if (first + count < end) __syncthreads();
  }
}

}  // namespace ridgeline::gemm
