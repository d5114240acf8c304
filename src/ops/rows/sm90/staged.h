#pragma once

#include "ops/rows/ops.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::rows {

// For the norms' backward passes.
Objection why_not_staged(const Problem& problem, const DeviceFacts& device);
void run_staged(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::rows
