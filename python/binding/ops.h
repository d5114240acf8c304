// Each is in its op's folder, as binding.cpp.
#pragma once

#include "arguments.h"

namespace ridgeline::python {

void bind_attention(nb::module_& module);
void bind_cross_entropy(nb::module_& module);
void bind_gated(nb::module_& module);
void bind_matmul(nb::module_& module);
void bind_moe(nb::module_& module);
void bind_fp8(nb::module_& module);
void bind_linear(nb::module_& module);
void bind_mxfp4(nb::module_& module);
void bind_norm_rope(nb::module_& module);
void bind_rows(nb::module_& module);

}  // namespace ridgeline::python
