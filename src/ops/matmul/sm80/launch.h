// Runs a plan of the cp.async kernel.
#pragma once

#include "ops/matmul/sm80/parameters.h"
#include "ops/matmul/sm80/plan.h"

namespace ridgeline::ops::matmul::sm80 {

// For operands that need no repacking.
Parameters parameters_for(const Problem& problem, const Plan& plan);

void run_plan(const Problem& problem, const Plan& plan, const Context& context);

}  // namespace ridgeline::ops::matmul::sm80
