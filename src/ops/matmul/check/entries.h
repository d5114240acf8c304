#pragma once

#include <vector>

#include "harness/workloads/catalog.h"
#include "ops/matmul/check/workload.h"

namespace ridgeline::workloads {

// What `verify` runs every matmul kernel on.
std::vector<MatmulSpec> matmul_edge_specs(bool quick);

void add_matmul(Catalog& catalog);

}  // namespace ridgeline::workloads
