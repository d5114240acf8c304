// A product over a long k may be split into parts, which leave their sums for this kernel to add in a fixed
// order.
#pragma once

#include "ops/matmul/problem.h"

namespace ridgeline::ops::matmul {

// The sums are [splits, batch, m, n], with rows padded to a multiple of this.
constexpr int kSumsAtOnce = 4;

inline std::int64_t split_stride(const Problem& problem) {
  return problem.batch.count() * problem.m * round_up(problem.n, kSumsAtOnce);
}

inline DType sum_dtype(const Problem& problem) {
  if (problem.a.dtype == DType::fp64) return DType::fp64;
  return problem.a.dtype == DType::int8 ? DType::int32 : DType::fp32;
}

inline Matrix first_split(const Problem& problem, void* sums) {
  const std::int64_t row = round_up(problem.n, kSumsAtOnce);
  return {sums, row, 1, {problem.batch.inner * problem.m * row, problem.m * row}, sum_dtype(problem)};
}

// Finishes the problem, which must have under 2^31 outputs. Only one with too few to fill the chip is worth splitting.
void add_splits(const Problem& problem, const Matrix& first, int splits, const Context& context);

}  // namespace ridgeline::ops::matmul
