#include "ops/moe/sorted/layer.h"

#include "runtime/scratch_arrays.h"

namespace ridgeline::ops::moe {

Objection why_not_sorted(const Problem& problem, const DeviceFacts& /*device*/) {
  if (problem.w1.experts == 0) return cannot("it needs at least one expert");
  if (problem.w1.encoding == Encoding::checkpoint || problem.w2.encoding == Encoding::checkpoint) {
    return cannot("a row's MXFP4 scales hold NaN, or are spread over more than 126 powers of two");
  }
  return {};
}

void run_sorted(const Problem& problem, const Call& call, int most_tile_rows, Multiply multiply) {
  const Plan plan = plan_for(problem, most_tile_rows);
  call.note("up to ", plan.tile_rows, " tokens a tile");
  const bool narrows = multiplies_fp8(problem.w2.encoding);  // under a scale for each row, once that is known
  Activations tokens{Lines::of(plan.rows, problem.width(), multiplies_fp8(problem.w1.encoding))};
  Activations hidden{Lines::of(plan.rows, problem.hidden(), multiplies_fp8(problem.w2.encoding))};
  Activations wide{Lines::of(narrows ? plan.rows : 0, problem.hidden(), /*fp8=*/false)};

  constexpr std::int64_t kWord = 4;
  ScratchArrays scratch;
  // The outputs replace what the first product needed.
  const std::int64_t outputs = scratch.reserve(
      std::max(tokens.lines.bytes() + wide.lines.bytes(), std::int64_t{2} * plan.rows * problem.width()));
  const std::int64_t hidden_lines = scratch.reserve(hidden.lines.bytes());
  const std::int64_t row_scales = scratch.reserve(kWord * plan.rows);
  const std::int64_t ranks = scratch.reserve(kWord * problem.slots());
  const std::int64_t starts = scratch.reserve(kWord * problem.w1.experts);
  const std::int64_t totals = scratch.reserve(sizeof(Totals));
  const std::int64_t bands = scratch.reserve(std::int64_t{sizeof(Band)} * plan.tiles);
  scratch.allocate(call.context);

  const Sorting sorting{scratch.at<int>(ranks), scratch.at<int>(starts), scratch.at<Totals>(totals),
                        scratch.at<Band>(bands)};
  tokens.lines.data = scratch.at(outputs);
  tokens.row_scales = scratch.at<float>(row_scales);
  wide.lines.data = tokens.lines.data + tokens.lines.bytes();
  hidden.lines.data = scratch.at(hidden_lines);
  if (narrows) hidden.row_scales = tokens.row_scales;

  const Product first{problem.w1, sorting, tokens, problem.swiglu, narrows ? wide : hidden};
  const Product second{.weights = problem.w2, .sorting = sorting, .in = hidden, .outputs = scratch.at(outputs)};

  sort_slots(problem, sorting, plan.tile_rows, call.context);
  gather_tokens(problem, sorting, tokens, call.context);
  multiply(first, plan, call);
  if (narrows) narrow_hidden(problem, sorting, wide.lines, hidden, call.context);
  multiply(second, plan, call);
  combine(problem, sorting, second.outputs, call.context);
}

}  // namespace ridgeline::ops::moe
