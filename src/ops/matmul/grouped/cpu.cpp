#include "ops/matmul/grouped/kernels.h"
#include "ops/matmul/kernels.h"

namespace ridgeline::ops::matmul::grouped {

void run_cpu(const Problem& problem, const Call& call) {
  for (int group = 0; group < problem.groups(); ++group) {
    const matmul::Problem part = problem.part({group, problem.end_of(group - 1), problem.end_of(group)});
    if (part.m > 0) matmul::run_cpu(part, call);
  }
  if (!problem.clears_spare_rows()) return;
  matmul::Problem rest = problem.part({0, problem.end_of(problem.groups() - 1), problem.rows()});
  rest.k = 0;
  rest.epilogue = {};
  if (rest.m > 0) matmul::run_cpu(rest, call);
}

}  // namespace ridgeline::ops::matmul::grouped
