#pragma once

#include "ops/attention/decode/append.h"
#include "ops/attention/decode/problem.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::attention::decode::sm90 {

// Does all of append_and_attend() in one launch, where latency would be most of the time. Returns whether it did.
bool try_step(const Problem& problem, const NewToken& token, const Call& call);

}  // namespace ridgeline::ops::attention::decode::sm90
