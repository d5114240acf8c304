// The kernels round a call's two GEMMs, in their order.
#pragma once

#include "ops/moe/sorted/plan.h"

namespace ridgeline::ops::moe {

// A row's true values are these times its scale, if it has one.
struct Activations {
  Lines lines;
  float* row_scales = nullptr;
};

struct Gemm {
  Matrices weights;
  Sorting sorting;
  Activations in;
  // The first GEMM writes hidden values, and the second bf16 [rows, width].
  Swiglu swiglu = {};
  Activations hidden = {};
  std::byte* outputs = nullptr;

  RIDGELINE_HOST_DEVICE bool is_second() const { return outputs != nullptr; }
};

void sort_slots(const Problem& problem, const Sorting& sorting, int tile_rows, const Context& context);

// Copies each token to its rows.
void gather_tokens(const Problem& problem, const Sorting& sorting, const Activations& to, const Context& context);

// From bf16 to fp8, with a scale for each row.
void narrow_hidden(const Problem& problem, const Sorting& sorting, const Lines& from, const Activations& to,
                   const Context& context);

void combine(const Problem& problem, const Sorting& sorting, const std::byte* outputs, const Context& context);

}  // namespace ridgeline::ops::moe
