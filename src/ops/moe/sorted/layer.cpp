#include "ops/moe/sorted/layer.h"

#include "runtime/cuda/scratch.h"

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
  const bool narrows = multiplies_fp8(problem.w2.encoding);  // once its scales are known
  Activations tokens{Lines::of(plan.rows, problem.width(), multiplies_fp8(problem.w1.encoding))};
  Activations hidden{Lines::of(plan.rows, problem.hidden(), multiplies_fp8(problem.w2.encoding))};
  Activations wide{Lines::of(narrows ? plan.rows : 0, problem.hidden(), /*fp8=*/false)};

  // The outputs replace what the first GEMM needed.
  const std::int64_t first_bytes =
      std::max(tokens.lines.bytes() + wide.lines.bytes(), std::int64_t{2} * plan.rows * problem.width());
  const int blocks = ceil_div(std::max(problem.width(), problem.hidden()), kScaleBlock);
  Sorting sorting{};
  const gpu::Scratch scratch(call.context, {{tokens.lines.data, first_bytes},
                                            {hidden.lines.data, hidden.lines.bytes()},
                                            {tokens.row_scales, plan.rows},
                                            {tokens.changes, problem.fp8 ? plan.rows : 0},
                                            {tokens.ratios, problem.fp8 ? std::int64_t{plan.rows} * blocks : 0},
                                            {sorting.ranks, problem.slots()},
                                            {sorting.starts, problem.w1.experts},
                                            {sorting.totals, 1},
                                            {sorting.bands, plan.tiles}});
  wide.lines.data = tokens.lines.data + tokens.lines.bytes();
  if (narrows) hidden = {hidden.lines, tokens.row_scales, tokens.changes, tokens.ratios};

  const Gemm first{problem.w1, sorting, tokens, problem.swiglu, narrows ? wide : hidden};
  const Gemm second{.weights = problem.w2, .sorting = sorting, .in = hidden, .outputs = tokens.lines.data, .index = 1};

  sort_slots(problem, sorting, plan.tile_rows, call.context);
  gather_tokens(problem, sorting, tokens, call.context);
  multiply(first, plan, call);
  if (narrows) narrow_hidden(problem, sorting, wide.lines, hidden, call.context);
  multiply(second, plan, call);
  combine(problem, sorting, second.outputs, call.context);
}

}  // namespace ridgeline::ops::moe
