#pragma once

#include "ops/rows/entry_points.h"
#include "ridgeline/context.h"

namespace ridgeline::ops::rows {

// Adds the groups' sums up into the gradients that are wanted, in a fixed order.
void add_groups(const Parameters& parameters, const Context& context);

}  // namespace ridgeline::ops::rows
