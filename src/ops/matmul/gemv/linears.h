// The two ways into the GEMV and the stream-K kernel: as rows of matmul's table, and for the fused steps of generation.
#pragma once

#include <optional>
#include <span>

#include "ops/matmul/gemv/problem.h"
#include "ops/matmul/problem.h"

namespace ridgeline::ops::matmul::gemv {

Objection why_not(const matmul::Problem& problem, const DeviceFacts& device);
void run(const matmul::Problem& problem, const Call& call);
Objection why_not_stream_k(const matmul::Problem& problem, const DeviceFacts& device);
void run_stream_k(const matmul::Problem& problem, const Call& call);

struct LayerViews {
  TensorView out;     // [tokens, rows]; with a gate, both layers have the same
  TensorView weight;  // [rows, columns], or MXFP4's blocks
  std::optional<TensorView> bias;
  std::optional<TensorView> scales = {};  // of a quantised weight
};

Objection why_not_layer(const TensorView& x, const LayerViews& layer);
// For layers of one format, to which that has no objection.
Problem problem_of(const TensorView& x, std::span<const LayerViews> layers);

struct NormViews {
  TensorView normed;
  TensorView weight;
  float eps;
  float weight_offset;
  bool is_last;  // whether it is of a lone layer's result, rather than of x
};

struct LinearsOptions {
  Gate gate = Gate::none;
  std::optional<NormViews> norm = {};
  std::optional<TensorView> residual = {};
};

// As Problem says. It reads the weights before earlier kernels have ended, so those must not write them.
void linears(const Context& context, const TensorView& x, std::span<const LayerViews> layers,
             const LinearsOptions& options);

}  // namespace ridgeline::ops::matmul::gemv
