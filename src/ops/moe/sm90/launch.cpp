#include "ops/moe/sm90/launch.h"

#include "cuda/tensor_map.h"
#include "ops/moe/sm90/passes.h"
#include "ops/moe/workspace.h"

namespace ridgeline::ops::moe::sm90 {
namespace {

// A box has, for each warp, the first rows of its 8 pairs and then their second rows.
CUtensorMap map_of(const Matrices& weights) {
  if (weights.encoding != Encoding::bf16 && weights.encoding != Encoding::e4m3) return {};
  const std::int64_t row = weights.columns;
  const std::int64_t next_pair = row * weights.row_of(1, 0);
  const std::int64_t warps =
      (std::int64_t{weights.experts - 1} * weights.rows / weights.row_of(8, 0)) + (weights.pairs() / 8);
  return gpu::swizzled_map({.data = weights.data,
                            .element_bytes = weights.encoding == Encoding::bf16 ? 2 : 1,
                            .extents = {row, 8, 2, warps},
                            .outer_strides = {next_pair, row * weights.row_of(0, 1), 8 * next_pair}},
                           {8, 2, kTilePairs / 8});
}

}  // namespace

Objection why_not(const Problem& problem, const DeviceFacts& /*device*/) {
  if (problem.w1.experts == 0) return cannot("it needs at least one expert");
  if (problem.w1.encoding == Encoding::checkpoint || problem.w2.encoding == Encoding::checkpoint) {
    return cannot("a row's MXFP4 scales hold NaN, or are spread over more than 126 powers of two");
  }
  return {};
}

void run(const Problem& problem, const Call& call) {
  const Plan plan = plan_for(problem);
  call.note("up to ", plan.tile_rows, " tokens a tile");
  const bool narrows = multiplies_fp8(problem.w2.encoding) && plan.hidden_scale == 0;
  Activations tokens{Lines::of(plan.rows, problem.width(), multiplies_fp8(problem.w1.encoding))};
  Activations hidden{Lines::of(plan.rows, problem.hidden(), multiplies_fp8(problem.w2.encoding))};
  Activations wide{Lines::of(narrows ? plan.rows : 0, problem.hidden(), /*fp8=*/false)};

  constexpr std::int64_t kWord = 4;
  Workspace workspace;
  // The outputs replace what the first product needed.
  const std::int64_t outputs = workspace.reserve(
      std::max(tokens.lines.bytes() + wide.lines.bytes(), std::int64_t{2} * plan.rows * problem.width()));
  const std::int64_t hidden_lines = workspace.reserve(hidden.lines.bytes());
  const std::int64_t row_scales = workspace.reserve(kWord * plan.rows);
  const std::int64_t ranks = workspace.reserve(kWord * problem.slots());
  const std::int64_t starts = workspace.reserve(kWord * problem.w1.experts);
  const std::int64_t totals = workspace.reserve(sizeof(Totals));
  const std::int64_t bands = workspace.reserve(std::int64_t{sizeof(Band)} * plan.tiles);
  workspace.allocate(call.context);

  const Sorting sorting{workspace.at<int>(ranks), workspace.at<int>(starts), workspace.at<Totals>(totals),
                        workspace.at<Band>(bands)};
  tokens.lines.data = workspace.at(outputs);
  tokens.row_scales = workspace.at<float>(row_scales);
  wide.lines.data = tokens.lines.data + tokens.lines.bytes();
  hidden.lines.data = workspace.at(hidden_lines);
  if (narrows) hidden.row_scales = tokens.row_scales;
  if (hidden.lines.fp8 && !narrows) hidden.scale = plan.hidden_scale;

  const auto product_of = [&](const Matrices& weights, const Activations& in) {
    return Product{map_of(weights), weights, sorting, plan.ring_bytes(weights.encoding, call.device), in};
  };
  const auto launch = [&](const Product& product) {
    const int blocks_per_sm = plan.blocks_per_sm(product.weights.encoding);
    const int places = blocks_per_sm * (call.device.sm_count / kClusterBlocks);
    multiply(product, std::min(plan.tiles * product.jobs_of_a_tile(), places), blocks_per_sm, call.context);
  };
  Product first = product_of(problem.w1, tokens);
  first.swiglu = problem.swiglu;
  first.hidden = narrows ? wide : hidden;
  Product second = product_of(problem.w2, hidden);
  second.outputs = workspace.at(outputs);

  sort_slots(problem, sorting, plan.tile_rows, call.context);
  gather_tokens(problem, sorting, tokens, call.context);
  launch(first);
  if (narrows) narrow_hidden(problem, sorting, wide.lines, hidden, call.context);
  launch(second);
  combine(problem, sorting, second.outputs, call.context);
}

}  // namespace ridgeline::ops::moe::sm90
