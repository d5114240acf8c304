#pragma once

#include "harness/workloads/catalog.h"

namespace ridgeline::workloads {

void add_grouped_matmul(Catalog& catalog);

}  // namespace ridgeline::workloads
