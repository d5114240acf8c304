// A validated call of attention, as its kernels see it.
#pragma once

#include <optional>

#include "ops/attention/heads.h"
#include "ops/attention/score.h"
#include "ops/attention/sequences.h"
#include "ridgeline/attention.h"

namespace ridgeline::ops::attention {

// Kernels are given at least one head, and only offsets that have been checked.
struct Problem {
  Sequences sequences = {};
  int heads = 0;
  int kv_heads = 0;
  int dim = 0;
  Score score = {};
  Heads q = {};
  Heads k = {};
  Heads v = {};
  Heads out = {};
  Heads sinks = {};
  Heads lse = {};
  Heads scale_q = {};
  Heads scale_k = {};
  Heads scale_v = {};

  RIDGELINE_HOST_DEVICE int group() const { return heads / kv_heads; }
  RIDGELINE_HOST_DEVICE std::int64_t query_rows() const {
    return std::int64_t{heads} * sequences.query_blocks(1).count();
  }
  RIDGELINE_HOST_DEVICE Score score_of(int head, int kv_head) const {
    return score.scaled_by(scale_q.of_head(head, 1)).scaled_by(scale_k.of_head(kv_head, 1));
  }

  Extents q_extents() const { return {sequences.packed() ? 1 : sequences.count, heads, sequences.queries.length, dim}; }
  Extents kv_extents() const {
    return {sequences.packed() ? 1 : sequences.count, kv_heads, sequences.keys.length, dim};
  }
};

// Here out and lse are inputs.
struct BackwardProblem : Problem {
  Heads dout = {};
  Heads dlse = {};
  Heads dq = {};
  Heads dk = {};
  Heads dv = {};
  Heads dsinks = {};
  bool deterministic = false;
};

// The tensors that both passes take. There are offsets if, and only if, the sequences are packed.
struct Operands {
  const char* op;
  const TensorView& out;
  const TensorView& q;
  const TensorView& k;
  const TensorView& v;
  std::optional<TensorView> q_offsets = {};
  std::optional<TensorView> k_offsets = {};
};

// These throw InvalidArgument if the shapes, dtypes or options do not fit together. They do not look at memory.
Problem lower(const Operands& operands, const AttentionOptions& options);
BackwardProblem lower(const Operands& operands, const AttentionGradients& gradients, const TensorView& dout,
                      const TensorView& lse, const AttentionBackwardOptions& options);

}  // namespace ridgeline::ops::attention
