// The experts on tensor cores: tokens sorted into rows, and two GEMMs of those, which a back end supplies.
#pragma once

#include "ops/moe/kernels.h"
#include "ops/moe/sorted/passes.h"

namespace ridgeline::ops::moe {

using Multiply = void (*)(const Gemm& gemm, const Plan& plan, const Call& call);

Objection why_not_sorted(const Problem& problem, const DeviceFacts& device);
void run_sorted(const Problem& problem, const Call& call, int most_tile_rows, Multiply multiply);

}  // namespace ridgeline::ops::moe
