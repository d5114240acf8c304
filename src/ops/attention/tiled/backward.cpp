#include "ops/attention/tiled/backward.h"

#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::attention {
namespace {

std::int64_t count_pieces(const Problem& problem, const BackwardTiling& tile) {
  return std::int64_t{problem.heads} * problem.sequences.query_blocks(tile.queries).count() * tile.block_pieces();
}

}  // namespace

Objection why_not_tiled(const BackwardProblem& problem, const BackwardTiling& tile) {
  if (problem.is_general() || problem.dim != problem.v_dim || problem.dim % 8 != 0)
    return cannot("it takes one dim that is a multiple of 8, and plain scores");
  if (problem.dim > tile.dim) return cannot("its tile's dim is smaller");
  if (std::max(tile_order(problem, tile).count(), count_pieces(problem, tile)) > kMaxWorkTiles)
    return cannot("it takes up to 2^30 tiles");
  return tile.dim > 64 && problem.dim <= tile.dim / 2 ? slower("a narrower tile holds the dim") : Objection{};
}

void run_tiled(BackwardProblem problem, const BackwardTiling& tile, AlignedCopies::CanAddress can_address,
               const Context& context, const std::function<void(const BackwardProblem&, const Workspace&)>& launch) {
  AlignedCopies copies(context, problem.sequences.packed(), can_address);
  for (Heads* input : {&problem.q, &problem.out, &problem.dout})
    copies.for_input(*input, problem.q_extents(), input->dtype);
  for (Heads* input : {&problem.k, &problem.v}) copies.for_input(*input, problem.k_extents(), input->dtype);
  copies.for_output(problem.dq, problem.q_extents());
  for (Heads* output : {&problem.dk, &problem.dv}) copies.for_output(*output, problem.k_extents());

  const Blocks blocks = problem.sequences.query_blocks(tile.queries);
  const auto entries = static_cast<int>(tile_order(problem, tile).count());
  const std::int64_t pieces = count_pieces(problem, tile);

  WorkTileList<BackwardWorkTile> list{.count = entries};
  RowTerms terms = RowTerms::for_rows(blocks);
  float* sums = nullptr;
  int* turns = nullptr;
  const gpu::Scratch scratch(context, {{sums, pieces * tile.piece_floats()},
                                       {terms.log2_totals, problem.heads * terms.rows_per_head},
                                       {terms.means, problem.heads * terms.rows_per_head},
                                       {list.drawn, 2},
                                       {list.work_tiles, entries},
                                       {turns, pieces}});
  const Workspace workspace{list, terms, blocks.count(), sums, turns};
  prepare(problem, tile, workspace, context);
  if (entries > 0) launch(problem, workspace);
  write_dq(problem, tile, workspace, context);
  write_sink_gradients(problem, workspace.terms, context);
  copies.write_outputs_back();
}

}  // namespace ridgeline::ops::attention
