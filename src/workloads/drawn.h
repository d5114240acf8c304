// Random problems for each op, which the property tests and `soak` share.
#pragma once

#include "workloads/attention/decode_workload.h"
#include "workloads/attention/workload.h"
#include "workloads/catalog.h"
#include "workloads/matmul/workload.h"
#include "workloads/moe/workload.h"
#include "workloads/rows/workload.h"

namespace ridgeline::workloads {

MatmulSpec draw_matmul(const Dice& dice, std::int64_t longest);
// It has up to about 2^most_bits elements.
RowsSpec draw_rows(const Dice& dice, RowOp op, int most_bits);
AttentionSpec draw_attention(const Dice& dice, std::int64_t longest);
DecodeSpec draw_decode(const Dice& dice, std::int64_t longest);
// Its widths are up to most_blocks times 32.
MoeSpec draw_moe(const Dice& dice, std::int64_t most_tokens, std::int64_t most_blocks);

void add_drawn_cases(Catalog& catalog);

}  // namespace ridgeline::workloads
