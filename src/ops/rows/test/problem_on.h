#pragma once

#include <span>

#include "ops/rows/lowering.h"
#include "support/unbacked.h"

namespace ridgeline::ops::rows {

// The op with every tensor that has rows laid out as x is.
inline Problem problem_on(Op op, const TensorView& x, DType weight_dtype) {
  const TensorView weight = unbacked(weight_dtype, {x.shape()[-1]});
  const TensorView totals = unbacked(DType::fp32, Dims(std::span(x.shape().begin(), x.shape().end() - 1)));
  return lower(op, {.by_role = {&x, op == Op::row_sum ? &totals : &x},
                    .weight = op >= Op::rms_norm ? &weight : nullptr,
                    .dweight = facts_of(op).gradients > 0 ? &weight : nullptr});
}

}  // namespace ridgeline::ops::rows
