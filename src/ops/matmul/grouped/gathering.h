#pragma once

#include "ridgeline/context.h"
#include "ridgeline/tensor.h"

namespace ridgeline::ops::matmul::grouped {

// grouped_matmul_backward into a dense db, where row r of dy, or else of a, is its row tokens[r]. The package has
// checked the shapes and the tokens. Returns false, having done nothing, if no kernel takes it.
bool try_gathering_backward(const Context& context, const TensorView& db, const TensorView& dy, const TensorView& a,
                            const TensorView& offsets, const TensorView& tokens, bool gathers_dy);

}  // namespace ridgeline::ops::matmul::grouped
