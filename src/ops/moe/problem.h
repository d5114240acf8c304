// A validated call of the experts, as its kernels see it.
#pragma once

#include "kernel/epilogue/gate.h"
#include "ops/moe/matrices.h"

namespace ridgeline::ops::moe {

constexpr int kMaxTopK = 16;
constexpr int kUsualTopK = 8;  // kernels that hold a token's choices in registers have an instance for up to so many
constexpr int kMaxTokens = 1 << 24;

// A slot is one of a token's choices, and is numbered token * top_k + choice.
struct Problem {
  int tokens = 0;
  int top_k = 0;
  std::int64_t first_expert = 0;
  bool fp8 = false;  // whether the activations are
  Grid out = {};
  Grid x = {};
  Grid scale_x = {};
  Grid ids = {};
  Grid weights = {};
  Grid logits =
      {};  // of the known experts, in dense bf16; only the few-token kernel takes them in place of ids and weights
  int known_experts = 0;
  Grid residual = {};  // is added to the result
  Matrices w1 = {};
  Matrices w2 = {};
  Swiglu swiglu = {};

  RIDGELINE_HOST_DEVICE int slots() const { return tokens * top_k; }
  RIDGELINE_HOST_DEVICE int width() const { return w1.columns; }
  RIDGELINE_HOST_DEVICE int hidden() const { return w2.columns; }
  RIDGELINE_HOST_DEVICE bool rounds_tokens() const { return fp8 && x.dtype != DType::e4m3; }

  // -1 for an id that names none of these experts.
  RIDGELINE_HOST_DEVICE int expert_of(int token, int choice) const {
    return own_expert(ids.element<int>(token, choice));
  }
  RIDGELINE_HOST_DEVICE int own_expert(int id) const {
    const std::int64_t expert = id - first_expert;
    return expert >= 0 && expert < w1.experts ? static_cast<int>(expert) : -1;
  }
};

// The power of two under which a largest magnitude lies in [128, 256), as e4m3.
RIDGELINE_HOST_DEVICE float fp8_scale_for(float peak) {
  return __builtin_bit_cast(float, __builtin_bit_cast(std::uint32_t, fmaxf(peak, 0x1p-119F)) & 0x7F800000U) / 128;
}

// These throw InvalidArgument if the shapes, dtypes or options do not fit together. They do not look at memory. Until
// it is given its routing, a problem has no ids or weights.
Problem lower(const char* op, const TensorView& out, const TensorView& x, const Experts& experts,
              const MoeExpertsOptions& options);
void give_routing(const char* op, Problem& problem, const TensorView& ids, const TensorView& weights);
void check_top_k(const char* op, std::int64_t top_k, std::int64_t experts);

}  // namespace ridgeline::ops::moe
