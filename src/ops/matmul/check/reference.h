#pragma once

#include "harness/workloads/check.h"
#include "ops/matmul/check/workload.h"

namespace ridgeline::workloads {

// Computes the expected rows in fp64 from views of host memory; of `out` it uses only the shape. It shares no code with
// any back end.
void compute_matmul_reference(const MatmulCall& call, Expected& expected);

}  // namespace ridgeline::workloads
