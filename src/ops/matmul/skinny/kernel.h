#pragma once

#include "ops/matmul/skinny/plan.h"

namespace ridgeline::ops::matmul::skinny {

// Queues the skinny kernel with a plan for shape_of(problem), and then any adding of splits.
void run_plan(const Problem& problem, const Plan& plan, const Context& context);

}  // namespace ridgeline::ops::matmul::skinny
