#pragma once

#include "ops/rows/entry_points.h"
#include "ridgeline/context.h"

namespace ridgeline::ops::rows {

// Adds the groups' sums up into Problem::gradient(which), in a fixed order.
void add_groups(const Parameters& parameters, int which, const Context& context);

}  // namespace ridgeline::ops::rows
