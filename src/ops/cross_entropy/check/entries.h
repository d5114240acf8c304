#pragma once

#include "harness/workloads/catalog.h"

namespace ridgeline::workloads {

void add_cross_entropy(Catalog& catalog);

}  // namespace ridgeline::workloads
