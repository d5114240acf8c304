#pragma once

#include <vector>

#include "harness/workloads/catalog.h"
#include "ops/rows/check/workload.h"

namespace ridgeline::workloads {

// What `verify` runs every kernel of a row op on.
std::vector<RowsSpec> rows_edge_specs(RowOp op, bool quick);

void add_rows(Catalog& catalog);

}  // namespace ridgeline::workloads
