#pragma once

#include <string>

#include "ops/attention/problem.h"
#include "ops/attention/sm90/backward/tiles.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::attention::sm90::backward {

// `tile` is an index in kTiles.
std::string name_of(std::size_t tile);
Objection why_not(const BackwardProblem& problem, std::size_t tile);
void run(const BackwardProblem& problem, std::size_t tile, const Call& call);

}  // namespace ridgeline::ops::attention::sm90::backward
