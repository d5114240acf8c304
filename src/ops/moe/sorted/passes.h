// The kernels round a call's two GEMMs, in their order.
#pragma once

#include "ops/moe/sorted/plan.h"

namespace ridgeline::ops::moe {

// A row's true values are these times its scale, if it has one. In fp8 the scale may change from step to step, and
// that is then the last step's. A GEMM rescales its accumulators where it does.
struct Activations {
  Lines lines;
  float* row_scales = nullptr;
  unsigned* changes = nullptr;  // for each row, a bit for each step modulo 32 at which it does
  float* ratios = nullptr;      // [rows, steps], for rows with changes: the previous step's scale over this one's
};

struct Gemm {
  Matrices weights;
  Sorting sorting;
  Activations in;
  // It writes either hidden values, or its results as bf16 [rows, pairs, 2].
  Swiglu swiglu = {};
  Activations hidden = {};
  std::byte* outputs = nullptr;
  int index = 0;  // among those that share the sorting

  RIDGELINE_HOST_DEVICE bool is_gated() const { return outputs == nullptr; }
};

void sort_slots(const Problem& problem, const Sorting& sorting, int tile_rows, const Context& context);

// Copies each token to its rows.
void gather_tokens(const Problem& problem, const Sorting& sorting, const Activations& to, const Context& context);

// From bf16 to fp8, under scales that suit its blocks.
void narrow_hidden(const Problem& problem, const Sorting& sorting, const Lines& from, const Activations& to,
                   const Context& context);

// The weights are 1 if the problem has none.
void combine(const Problem& problem, const Sorting& sorting, const std::byte* outputs, const Context& context);

}  // namespace ridgeline::ops::moe
