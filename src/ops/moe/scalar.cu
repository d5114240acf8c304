// The experts sum by sum, without tensor cores. Hidden values stay in fp32.
#include "ops/moe/kernels.h"
#include "ops/steps.cuh"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::moe {
namespace {

struct Buffers {
  Problem problem;
  float* tokens;  // [tokens, width]
  float* hidden;  // [slots, hidden]
};

template <class Lanes>
RIDGELINE_HOST_DEVICE float output_of(const Matrices& matrices, int expert, int pair, int half, const float* input,
                                      Lanes lanes) {
  float sum = 0;
  for (int column = lanes.index; column < matrices.columns; column += Lanes::kCount) {
    sum += matrices.at(expert, pair, half, column) * input[column];
  }
  const int row = matrices.row_of(pair, half);
  return (lanes.sum(sum) * matrices.scales.at(expert, row, 1)) + matrices.bias.at(expert, row, 0);
}

struct RoundTokens : Buffers {
  RIDGELINE_HOST_DEVICE int blocks() const { return ceil_div(problem.width(), kScaleBlock); }
  RIDGELINE_HOST_DEVICE std::int64_t items() const { return std::int64_t{problem.tokens} * blocks(); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const auto token = static_cast<int>(item / blocks());
    const int first = static_cast<int>(item % blocks()) * kScaleBlock;
    const int end = std::min(first + kScaleBlock, problem.width());
    float peak = 0;
    for (int column = first + lanes.index; column < end; column += Lanes::kCount) {
      peak = fmaxf(peak, fabsf(problem.x.at(token, column)));
    }
    peak = __builtin_bit_cast(float, lanes.max(__builtin_bit_cast(int, peak)));
    const float scale = problem.rounds_tokens() ? fp8_scale_for(peak) : problem.scale_x.at(token, 0, 1);
    for (int column = first + lanes.index; column < end; column += Lanes::kCount) {
      const float value = problem.x.at(token, column);
      tokens[(std::int64_t{token} * problem.width()) + column] =
          scale * (problem.rounds_tokens() ? static_cast<float>(__nv_fp8_e4m3(value / scale)) : value);
    }
  }
};

struct FindHidden : Buffers {
  RIDGELINE_HOST_DEVICE std::int64_t items() const { return std::int64_t{problem.slots()} * problem.hidden(); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const auto slot = static_cast<int>(item / problem.hidden());
    const auto pair = static_cast<int>(item % problem.hidden());
    const int token = slot / problem.top_k;
    const int expert = problem.expert_of(token, slot % problem.top_k);
    if (expert < 0) return;
    const float* input = tokens + (std::int64_t{token} * problem.width());
    const float gate = output_of(problem.w1, expert, pair, 0, input, lanes);
    const float linear = output_of(problem.w1, expert, pair, 1, input, lanes);
    if (lanes.index == 0) hidden[item] = apply_gate(problem.swiglu, gate, linear);
  }
};

struct FindOutputs : Buffers {
  RIDGELINE_HOST_DEVICE std::int64_t items() const { return std::int64_t{problem.tokens} * problem.width(); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const auto token = static_cast<int>(item / problem.width());
    const auto column = static_cast<int>(item % problem.width());
    float sum = 0;
    for (int choice = 0; choice < problem.top_k; ++choice) {
      const int expert = problem.expert_of(token, choice);
      if (expert < 0) continue;
      const float* input = hidden + (((std::int64_t{token} * problem.top_k) + choice) * problem.hidden());
      sum += problem.weights.at(token, choice) * output_of(problem.w2, expert, column / 2, column % 2, input, lanes);
    }
    if (lanes.index == 0) problem.out.store(token, column, sum + problem.residual.at(token, column, 0));
  }
};

}  // namespace

void run_scalar(const Problem& problem, const Call& call) {
  float* tokens = nullptr;
  float* hidden = nullptr;
  const gpu::Scratch scratch(call.context, {{tokens, std::int64_t{problem.tokens} * problem.width()},
                                            {hidden, std::int64_t{problem.slots()} * problem.hidden()}});
  const Buffers buffers{problem, tokens, hidden};
  run_or_launch(RoundTokens{buffers}, 1, call.context);
  run_or_launch(FindHidden{buffers}, 2, call.context);
  run_or_launch(FindOutputs{buffers}, problem.top_k, call.context);
}

}  // namespace ridgeline::ops::moe
