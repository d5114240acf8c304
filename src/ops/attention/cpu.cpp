#include "ops/attention/kernels.h"
#include "ops/attention/scalar.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::attention {

void run_cpu(const Problem& problem, const Call& /*call*/) {
  run_step(ForwardRows{problem}, problem.sequences.keys.length);
}

void run_cpu_backward(const BackwardProblem& problem, const Call& call) {
  const Blocks queries = problem.sequences.query_blocks(1);
  RowTerms terms = RowTerms::for_rows(queries);
  const std::int64_t rows = problem.heads * terms.rows_per_head;
  const gpu::Scratch scratch(call.context, {{terms.log2_totals, rows}, {terms.means, rows}});
  run_step(QueryGradients{problem, terms}, problem.sequences.keys.length);
  run_step(KeyGradients{problem, terms}, queries.rows.length);
  run_step(SinkGradients{problem, terms}, 0);
}

}  // namespace ridgeline::ops::attention
