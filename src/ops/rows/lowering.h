#pragma once

#include "ops/rows/ops.h"
#include "ridgeline/tensor.h"

namespace ridgeline::ops::rows {

// An op's tensors, null where absent.
struct Operands {
  ByRole<const TensorView*> by_role = {};
  const TensorView* weight = nullptr;
  const TensorView* dweight = nullptr;
  const TensorView* bias = nullptr;
  const TensorView* dbias = nullptr;
  Problem options = {};  // with only its constants set
};

// The operands must be valid. Rows come in the order of the output's memory.
Problem lower(Op op, const Operands& operands);

// Makes the layout follow from a row's length alone, or throws Unsupported.
void make_invariant(Problem& problem);

}  // namespace ridgeline::ops::rows
