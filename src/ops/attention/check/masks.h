// The tensor that a MaskSpec describes. `scores` is [batch, heads, queries, keys].
#pragma once

#include "harness/workloads/guarded_tensor.h"
#include "ops/attention/check/score_spec.h"

namespace ridgeline::workloads {

TensorSpec mask_tensor(const MaskSpec& spec, const Dims& scores);

// Writes the pattern over the random values, some of which stay as a bias.
void draw_mask(GuardedTensor& mask, const MaskSpec& spec, const Dims& scores);

// With ones in front of it, up to four extents.
Dims in_four_dimensions(const Dims& shape);

}  // namespace ridgeline::workloads
