#pragma once

#include "harness/workloads/catalog.h"

namespace ridgeline::workloads {

// For a shape BxHxSxD.
const char* why_not_attention(const Case& which);

void add_attention(Catalog& catalog);

}  // namespace ridgeline::workloads
