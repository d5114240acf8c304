// What `verify` runs.
#pragma once

#include <vector>

#include "ops/attention/check/spec.h"

namespace ridgeline::workloads {

std::vector<AttentionSpec> attention_edge_specs(AttentionPass pass, bool quick);

// Its parts that have files of their own.
std::vector<AttentionSpec> score_edge_specs(bool quick);
std::vector<AttentionSpec> mask_edge_specs(bool quick);
std::vector<AttentionSpec> cache_edge_specs(bool quick);  // which have no backward pass

}  // namespace ridgeline::workloads
