// The kernels of a call, in their order.
#pragma once

#include <cuda.h>

#include "ops/moe/sm90/plan.h"

namespace ridgeline::ops::moe::sm90 {

// A row's true values are these times its scale, if it has one, and times the common scale.
struct Activations {
  Lines lines;
  float* row_scales = nullptr;
  float scale = 1;
};

struct Product {
  CUtensorMap map;  // of weights that are not packed
  Matrices weights;
  Sorting sorting;
  int ring_bytes;
  Activations in;
  // The first product writes hidden values, and the second bf16 [rows, width].
  Swiglu swiglu = {};
  Activations hidden = {};
  std::byte* outputs = nullptr;

  RIDGELINE_HOST_DEVICE bool is_second() const { return outputs != nullptr; }
  RIDGELINE_HOST_DEVICE int jobs_of_a_tile() const { return Band::jobs_of_a_tile(weights.tiles()); }
};

void sort_slots(const Problem& problem, const Sorting& sorting, int tile_rows, const Context& context);

// Copies each token to its rows.
void gather_tokens(const Problem& problem, const Sorting& sorting, const Activations& to, const Context& context);

void multiply(const Product& product, int clusters, int blocks_per_sm, const Context& context);

// From bf16 to fp8, with a scale for each row.
void narrow_hidden(const Problem& problem, const Sorting& sorting, const Lines& from, const Activations& to,
                   const Context& context);

void combine(const Problem& problem, const Sorting& sorting, const std::byte* outputs, const Context& context);

}  // namespace ridgeline::ops::moe::sm90
