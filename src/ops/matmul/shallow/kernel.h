#pragma once

#include "ops/matmul/shallow/plan.h"

namespace ridgeline::ops::matmul::shallow {

void run_plan(const Problem& problem, const Plan& plan, const Context& context);

}  // namespace ridgeline::ops::matmul::shallow
