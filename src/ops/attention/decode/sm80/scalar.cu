// Any layout on any card. It claims no speed.
#include "ops/attention/decode/kernels.h"
#include "ops/attention/decode/scalar.h"
#include "ops/attention/scalar.h"
#include "ops/steps.cuh"

namespace ridgeline::ops::attention::decode {

void run_sm80_scalar(const Problem& problem, const Call& call) { launch_step(DecodeRows{problem}, call.context); }

}  // namespace ridgeline::ops::attention::decode
