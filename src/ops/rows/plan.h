// How a problem is spread over a card. Pure host code.
#pragma once

#include <ostream>

#include "kernel/rowwise/tiling.h"
#include "ops/rows/ops.h"
#include "runtime/device_facts.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::rows {

struct Plan {
  Strategy strategy = Strategy::block;
  Layout layout = Layout::strided;  // that its kernels are compiled for
  Tiling tiling = {};
  int shared_bytes = 0;
  int rows_ahead = 0;             // from a cluster's row to the one that it asks L2 for
  bool batched = false;           // a block holds its rows at once instead of taking turns
  bool starts_next_early = true;  // the kernel after this one, by programmatic dependent launch
  bool adds_groups = false;       // a last kernel adds the groups' sums up into dweight

  // A stream's first pass has a group for each row, and a block for each of the row's parts.
  bool has_first_pass = false;
  Tiling first_pass = {};
};

// As "peeled 8x256x2": the layout, then the blocks along a row, a team's threads and their slots. The word
// "batched" may follow.
std::ostream& operator<<(std::ostream& stream, const Plan& plan);

// With `invariant`, how a row is cut up does not depend on how many there are.
Objection why_not(Strategy strategy, const Problem& problem, const DeviceFacts& device, bool invariant = false);

// The strategy must be able to take the problem.
Plan make_plan(Strategy strategy, const Problem& problem, const DeviceFacts& device, bool invariant = false);

}  // namespace ridgeline::ops::rows
