// What comes before and after a backward kernel on tensor cores.
#pragma once

#include <functional>

#include "ops/attention/row_terms.h"
#include "ops/attention/tiled/aligned_copies.h"
#include "ops/attention/tiled/backward_work_tile.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::attention {

// What the kernel and its passes share in scratch.
struct Workspace {
  WorkTileList<BackwardWorkTile> list;
  RowTerms terms;
  int blocks;     // of queries, in each head
  float* pieces;  // of dq: [heads, blocks, pieces of a block, floats of a piece]
  int* turns;     // for each piece, how many work tiles have added to it; kept only if that must be repeatable
};

Objection why_not_tiled(const BackwardProblem& problem, const BackwardTiling& tile);

// Calls `launch` between the passes, if there is a work tile, with tensors that it can address.
void run_tiled(BackwardProblem problem, const BackwardTiling& tile, AlignedCopies::CanAddress can_address,
               const Context& context, const std::function<void(const BackwardProblem&, const Workspace&)>& launch);

// The passes. The first fills the workspace, and the second rounds its pieces into dq. The last does nothing if dsinks
// is not wanted.
void prepare(const BackwardProblem& problem, const BackwardTiling& tile, const Workspace& workspace,
             const Context& context);
void write_dq(const BackwardProblem& problem, const BackwardTiling& tile, const Workspace& workspace,
              const Context& context);
void write_sink_gradients(const BackwardProblem& problem, const RowTerms& terms, const Context& context);

}  // namespace ridgeline::ops::attention
