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
  StepLists steps;
  RowTerms terms;
  int blocks;     // of queries, in each head
  float* pieces;  // of dq: [heads, blocks, pieces of a block, floats of a piece]
  int* turns;     // for each piece, how many work tiles have had their turn; exact only if dq must be repeatable

  // A work tile's steps count down. Only a general kernel looks them up.
  template <bool kGeneral>
  RIDGELINE_HOST_DEVICE ListedStep step_at(const BackwardWorkTile& work_tile, int step) const {
    return kGeneral ? steps.at(work_tile.first_entry, step) : ListedStep{step, 0, 0};
  }

  template <bool kGeneral>
  RIDGELINE_HOST_DEVICE int turn_of(const BackwardWorkTile& work_tile, const BackwardTiling& tile, int step,
                                    int query) const {
    return kGeneral && steps.present() ? static_cast<int>(step_at<true>(work_tile, step).turn)
                                       : turn_at(work_tile, tile, query);
  }

  // From a thread's first column of a block on. Null if there are none.
  RIDGELINE_HOST_DEVICE const float* shifts_at(int block, int queries, int column) const {
    return terms.shifts == nullptr ? nullptr : terms.shifts + (std::int64_t{block} * queries) + column;
  }
};

Objection why_not_tiled(const BackwardProblem& problem, const BackwardTiling& tile);

// Calls `launch` between the passes, if there is a work tile, with tensors that it can address.
void run_tiled(BackwardProblem problem, const BackwardTiling& tile, AlignedCopies::CanAddress can_address,
               const Context& context, const std::function<void(const BackwardProblem&, const Workspace&)>& launch);

// The passes. The first fills the workspace, and the second rounds its pieces into dq. The last two do nothing if
// their gradient is not wanted.
void prepare(const BackwardProblem& problem, const BackwardTiling& tile, const Workspace& workspace,
             const Context& context);
void write_dq(const BackwardProblem& problem, const BackwardTiling& tile, const Workspace& workspace,
              const Context& context);
void write_sink_gradients(const BackwardProblem& problem, const RowTerms& terms, const Context& context);
void write_mask_gradient(const BackwardProblem& problem, const RowTerms& terms, int term_rows, const Context& context);

constexpr int kMaskGradientSide = 64;  // of a tile
std::int64_t mask_gradient_tiles(const BackwardProblem& problem);

}  // namespace ridgeline::ops::attention
