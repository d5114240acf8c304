// Random problems for each op, which the property tests and `soak` share.
#pragma once

#include "harness/workloads/catalog.h"
#include "ops/attention/check/workload.h"
#include "ops/attention/decode/check/workload.h"
#include "ops/cross_entropy/check/workload.h"
#include "ops/matmul/check/workload.h"
#include "ops/matmul/grouped/check/workload.h"
#include "ops/moe/check/workload.h"
#include "ops/rows/check/workload.h"

namespace ridgeline::workloads {

MatmulSpec draw_matmul(const Random& random, std::int64_t longest);
GroupedSpec draw_grouped(const Random& random, std::int64_t longest);
// It has up to about 2^most_bits elements.
RowsSpec draw_rows(const Random& random, RowOp op, int most_bits);
LossSpec draw_loss(const Random& random, std::int64_t longest);
AttentionSpec draw_attention(const Random& random, std::int64_t longest);
DecodeSpec draw_decode(const Random& random, std::int64_t longest);
// Its widths are up to most_blocks times 32.
MoeSpec draw_moe(const Random& random, std::int64_t most_tokens, std::int64_t most_blocks);

void add_drawn_cases(Catalog& catalog);

}  // namespace ridgeline::workloads
