#include "ops/matmul/grouped/problem.h"

#include "ops/matmul/operands.h"
#include "runtime/elements.h"

namespace ridgeline::ops::matmul::grouped {

bool has_aligned_rows(const Problem& problem) {
  if (!is_half(problem.whole.a.dtype) || problem.whole.k == 0) return false;
  const auto a = map_operand(operand_a(problem.whole), Backend::sm80);
  const auto b = map_operand(operand_b(problem.whole), Backend::sm80);
  return a && b && (problem.along_k ? !a->k_major && !b->k_major : a->k_major);
}

}  // namespace ridgeline::ops::matmul::grouped
