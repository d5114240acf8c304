#pragma once

#include "ops/norm_rope/op.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::norm_rope {

struct Problem {
  Inputs inputs;
  TensorView out;                // or dx
  std::optional<TensorView> dy;  // only the backward pass has it
  std::optional<TensorView> dweight;
};

const KernelTable<Problem>& kernels();

}  // namespace ridgeline::ops::norm_rope
