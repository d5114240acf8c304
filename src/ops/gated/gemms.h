// The GEMMs on either side of a SwiGLU, with the gate or its derivative in the epilogue: those of a gated MLP, and with
// `Routing` those of experts. Each returns false, having done nothing, where it would not be the fastest way. The
// package has checked the shapes and dtypes, and has allocated the outputs dense.
#pragma once

#include <array>
#include <optional>

#include "ridgeline/moe.h"

namespace ridgeline::ops::gated {

struct Gate {
  GateOrder order;  // of the columns of `both`
  Swiglu swiglu;
};

// With routing.
bool has_kernel(const Gate& gate);

// The GEMM's rows are sorted by expert, and the weights and biases have the expert as a first dimension. Rows of no
// expert are left unwritten. Without it there are no biases or factors.
struct Routing {
  TensorView ends;    // int32 [experts]
  TensorView tokens;  // int32 [rows]: which row of x or dy each is
};

struct Forward {
  TensorView hidden;               // [rows, H]
  std::optional<TensorView> both;  // [rows, 2H], before the gate
  TensorView x;
  std::array<TensorView, 2> weights;  // [H, width], of the gate and of the linear part
  std::optional<std::array<TensorView, 2>> biases;
};

bool try_forward(const Context& context, const Forward& tensors, const Gate& gate,
                 const std::optional<Routing>& routing);

constexpr int kColumnsOfAPart = 64;

// With dhidden = dy @ weight, which lacks the factor of its row.
struct Backward {
  TensorView dboth;
  std::optional<TensorView> weighted;  // the hidden values times their row's factor
  std::optional<TensorView> dfactors;  // fp32 [parts, rows], which add up to the product of dhidden and those values
  TensorView dy;
  TensorView weight;  // [width, H]
  TensorView both;
  std::optional<TensorView> factors;  // fp32 [rows]
};

bool try_backward(const Context& context, const Backward& tensors, const Gate& gate,
                  const std::optional<Routing>& routing);

}  // namespace ridgeline::ops::gated
