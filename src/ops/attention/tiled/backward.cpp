#include "ops/attention/tiled/backward.h"

#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::attention {
namespace {

std::int64_t count_pieces(const Problem& problem, const BackwardTiling& tile) {
  return std::int64_t{problem.heads} * problem.sequences.query_blocks(tile.queries).count() * tile.block_pieces();
}

}  // namespace

std::int64_t mask_gradient_tiles(const BackwardProblem& problem) {
  const auto tiles = [](const Rows& rows) { return ceil_div(rows.length, kMaskGradientSide); };
  if (problem.dmask.data == nullptr) return 0;
  return MaskMatrices(problem, problem.dmask).count() * tiles(problem.sequences.queries) *
         tiles(problem.sequences.keys);
}

Objection why_not_tiled(const BackwardProblem& problem, const BackwardTiling& tile) {
  if (!problem.suits(tile.scoring)) return cannot("it is for other scores");
  if (problem.widest_dim() > tile.dim) return cannot("its tile's dim is smaller");
  if (std::max({tile_order(problem, tile).count(), count_pieces(problem, tile), mask_gradient_tiles(problem)}) >
          kMaxWorkTiles ||
      !tile.of_mask().fits_32_bits(problem))
    return cannot("it takes up to 2^30 tiles, and a mask whose rows lie under 2^31 apart");
  if (tile.scoring == Scoring::general && !problem.modifiers.any()) return slower("the scores are plain");
  return tile.dim > 64 && problem.widest_dim() <= tile.dim / 2 ? slower("a narrower tile holds the dim") : Objection{};
}

void run_tiled(BackwardProblem problem, const BackwardTiling& tile, AlignedCopies::CanAddress can_address,
               const Context& context, const std::function<void(const BackwardProblem&, const Workspace&)>& launch) {
  AlignedCopies copies(context, problem.sequences.packed(), can_address);
  const DType dtype = problem.q.dtype;
  copies.for_input(problem.q, problem.q_extents(), dtype);
  copies.for_input(problem.k, problem.k_extents(), dtype);
  copies.for_input(problem.v, problem.v_extents(), dtype);
  for (Heads* input : {&problem.out, &problem.dout}) copies.for_input(*input, problem.out_extents(), dtype);
  copies.for_output(problem.dq, problem.q_extents());
  copies.for_output(problem.dk, problem.k_extents());
  copies.for_output(problem.dv, problem.v_extents());

  const Blocks blocks = problem.sequences.query_blocks(tile.queries);
  const auto entries = static_cast<int>(tile_order(problem, tile).count());
  const std::int64_t pieces = count_pieces(problem, tile);

  WorkTileList<BackwardWorkTile> list{.count = entries};
  RowTerms terms = RowTerms::for_rows(blocks);
  float* sums = nullptr;
  int* turns = nullptr;
  const gpu::Scratch scratch(context,
                             {{sums, pieces * tile.piece_floats()},
                              {terms.log2_totals, problem.heads * terms.rows_per_head},
                              {terms.means, problem.heads * terms.rows_per_head},
                              {terms.shifts, problem.modifiers.adds_mask() ? problem.heads * terms.rows_per_head : 0},
                              {list.drawn, 2},
                              {list.work_tiles, entries},
                              {turns, pieces}});
  const ListedSteps steps(problem, tile.of_mask(), context);
  const Workspace workspace{list, steps.lists(), terms, blocks.count(), sums, turns};
  prepare(problem, tile, workspace, context);
  if (entries > 0) launch(problem, workspace);
  if (tile.sums_dq()) write_dq(problem, tile, workspace, context);
  write_sink_gradients(problem, workspace.terms, context);
  write_mask_gradient(problem, workspace.terms, tile.queries, context);
  copies.write_outputs_back();
}

}  // namespace ridgeline::ops::attention
