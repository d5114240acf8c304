#include "ops/attention/kernels.h"
#include "ops/attention/scalar_backward.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::attention {

void run_cpu(const Problem& problem, const Call& /*call*/) {
  run_step(ForwardRows{problem}, problem.sequences.keys.length);
}

void run_cpu_backward(const BackwardProblem& problem, const Call& call) {
  const Blocks queries = problem.sequences.query_blocks(1);
  RowTerms terms = RowTerms::for_rows(queries);
  const std::int64_t rows = problem.heads * terms.rows_per_head;
  const gpu::Scratch scratch(
      call.context,
      {{terms.log2_totals, rows}, {terms.means, rows}, {terms.shifts, problem.modifiers.adds_mask() ? rows : 0}});
  run_step(QueryGradients{problem, terms}, problem.sequences.keys.length);
  run_step(KeyGradients{problem, terms}, queries.rows.length);
  run_step(SinkGradients{problem, terms}, 0);
  run_step(MaskGradients{problem, terms}, problem.sequences.keys.length);
}

}  // namespace ridgeline::ops::attention
