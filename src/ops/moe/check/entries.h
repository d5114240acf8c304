#pragma once

#include "harness/workloads/catalog.h"

namespace ridgeline::workloads {

void add_moe(Catalog& catalog);

}  // namespace ridgeline::workloads
