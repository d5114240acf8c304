// The layer on the GEMMs of training, whose first reads each token where it lies. That spares the pass which copies
// tokens to their rows, but makes that GEMM a little slower, so it suits narrow experts with many tokens.
#pragma once

#include "ops/moe/problem.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::moe::sm90 {

Objection why_not_gathering(const Problem& problem, const DeviceFacts& device);
void run_gathering(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::moe::sm90
