#pragma once

#include "harness/workloads/catalog.h"

namespace ridgeline::workloads {

void add_attention_decode(Catalog& catalog);

}  // namespace ridgeline::workloads
