#pragma once

#include <string>

#include "ops/attention/problem.h"
#include "ops/attention/sm90/forward/tiles.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::attention::sm90::forward {

// `tile` is an index in kTiles.
std::string name_of(std::size_t tile);
Objection why_not(const Problem& problem, std::size_t tile, const DeviceFacts& device, bool batch_invariant);
void run(Problem problem, std::size_t tile, const Call& call);

}  // namespace ridgeline::ops::attention::sm90::forward
