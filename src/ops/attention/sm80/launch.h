#pragma once

#include <string>

#include "ops/attention/sm80/tiles.h"
#include "ops/attention/tiled/backward.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::attention::sm80 {

std::string name_of(const ForwardTile& tile);
std::string name_of(const BackwardTile& tile);

// `tile` is an index in kForwardTiles or kBackwardTiles.
Objection why_not_forward(const Problem& problem, std::size_t tile, const DeviceFacts& device);
void run_forward(Problem problem, std::size_t tile, const Call& call);
void run_backward(const BackwardProblem& problem, std::size_t tile, const Call& call);

}  // namespace ridgeline::ops::attention::sm80
