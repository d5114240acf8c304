// The experts for a few tokens, in two launches of the GEMV. Nothing is sorted, so tokens share no reading of weights.
#pragma once

#include "ops/moe/kernels.h"

namespace ridgeline::ops::moe::few {

Objection why_not(const Problem& problem, const DeviceFacts& device);

// Unlike the other kernels, it also takes a problem that has logits in place of ids and weights.
void run(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::moe::few
