#pragma once

#include <cstddef>

#include "ops/attention/decode/problem.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::attention::decode {

const KernelTable<Problem>& kernels();

void run_sm80_split(const Problem& given, std::size_t tile, const Call& call);
void run_sm80_scalar(const Problem& problem, const Call& call);
void run_cpu(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::attention::decode
