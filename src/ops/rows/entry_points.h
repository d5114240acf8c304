// The compiled kernels, as host code sees them.
#pragma once

#include "kernel/rowwise/tiling.h"
#include "ops/rows/ops.h"

namespace ridgeline::ops::rows {

constexpr int kMaxStatisticBytes = 20;

using EntryPoint = void (*)(Parameters);

EntryPoint block_kernel(const Problem& problem, int slots);
EntryPoint batch_kernel(const Problem& problem);
EntryPoint cluster_kernel(const Problem& problem, int slots);
EntryPoint first_pass_kernel(const Problem& problem, int slots);
EntryPoint second_pass_kernel(const Problem& problem, int slots);
EntryPoint one_pass_kernel(const Problem& problem, int slots);

}  // namespace ridgeline::ops::rows
