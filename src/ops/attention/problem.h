// A validated call of attention, as its kernels see it.
#pragma once

#include <optional>

#include "ops/attention/modifiers.h"
#include "ops/attention/pages.h"
#include "ridgeline/attention.h"

namespace ridgeline::ops::attention {

// Kernels are given at least one head, and only offsets that have been checked.
struct Problem {
  Sequences sequences = {};
  int heads = 0;
  int kv_heads = 0;
  int dim = 0;
  int v_dim = 0;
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
  Modifiers modifiers = {};
  Pages pages = {};

  RIDGELINE_HOST_DEVICE int group() const { return heads / kv_heads; }
  RIDGELINE_HOST_DEVICE std::int64_t query_rows() const {
    return std::int64_t{heads} * sequences.query_blocks(1).count();
  }
  RIDGELINE_HOST_DEVICE Score score_of(int head, int kv_head) const {
    return score.scaled_by(scale_q.of_head(head, 1)).scaled_by(scale_k.of_head(kv_head, 1));
  }

  // The cheapest that will do. A capped kernel caps the dots, so all heads must share one positive scale.
  Scoring scoring() const {
    if (!modifiers.any()) return Scoring::plain;
    const bool only_cap = !modifiers.has_slopes() && !modifiers.has_mask() && !modifiers.dropout.drops();
    const bool one_scale = scale_q.data == nullptr && scale_k.data == nullptr && score.folds();
    return only_cap && one_scale && std::isnormal(dot_cap().cap()) ? Scoring::capped : Scoring::general;
  }
  bool suits(Scoring instance) const { return instance == Scoring::general || instance == scoring(); }
  SoftCap dot_cap() const { return SoftCap(modifiers.softcap.cap() / score.scale); }

  // A paged sequence's keys start at its own first page, and those that pass its table are left out.
  RIDGELINE_HOST_DEVICE Sequence sequence_at(int index) const {
    Sequence sequence = sequences.at(index);
    if (!pages.present()) return sequence;
    sequence.key_row = 0;
    sequence.mask =
        Mask::band(sequence.queries, std::min(sequence.mask.keys, pages.capacity), sequences.left, sequences.right);
    return sequence;
  }

  int widest_dim() const { return std::max(dim, v_dim); }
  Extents q_extents() const { return {batch_extent(), heads, sequences.queries.length, dim}; }
  Extents out_extents() const { return {batch_extent(), heads, sequences.queries.length, v_dim}; }
  Extents k_extents() const { return key_extents(dim); }
  Extents v_extents() const { return key_extents(v_dim); }

 private:
  int batch_extent() const { return sequences.packed() ? 1 : sequences.count; }
  Extents key_extents(int columns) const {
    if (pages.present()) return {pages.count, kv_heads, pages.size.value(), columns};
    return {batch_extent(), kv_heads, sequences.keys.length, columns};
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
  Heads dmask = {};  // with a zero stride where it sums over the sequences or the heads
  bool deterministic = false;
};

// The matrices of the mask or of dmask, which sequences or heads may share.
struct MaskMatrices {
  int batch;
  int heads;

  RIDGELINE_HOST_DEVICE MaskMatrices(const Problem& problem, const Heads& tensor)
      : batch(tensor.batch_stride == 0 ? 1 : problem.sequences.count),
        heads(tensor.head_stride == 0 ? 1 : problem.heads) {}

  RIDGELINE_HOST_DEVICE std::int64_t count() const { return std::int64_t{batch} * heads; }
  RIDGELINE_HOST_DEVICE std::int64_t row_at(const Heads& tensor, int matrix, int row) const {
    return tensor.offset(matrix / heads, matrix % heads, row);
  }

  // Calls use(sequence, head) for each that shares the matrix.
  template <class Use>
  RIDGELINE_HOST_DEVICE void for_each_sharer(const Problem& problem, int matrix, Use use) const {
    for (int sequence = matrix / heads; sequence < problem.sequences.count; sequence += batch) {
      for (int head = matrix % heads; head < problem.heads; head += heads) use(sequence, head);
    }
  }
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
  int most_dim = kMaxDim;
  int most_v_dim = kMaxDim;
};

// These throw InvalidArgument if the shapes, dtypes or options do not fit together. They do not look at memory.
Problem lower(const Operands& operands, const AttentionOptions& options);
BackwardProblem lower(const Operands& operands, const AttentionGradients& gradients, const TensorView& dout,
                      const TensorView& lse, const AttentionBackwardOptions& options);

}  // namespace ridgeline::ops::attention
