#pragma once

#include <cuda_runtime_api.h>

#include "kernel/rowwise/problem.h"

namespace ridgeline::rowwise {

// What an op computes, on one thread's share of a row. Each op specialises it. The skeleton calls, in this order:
//
//   load(share)          starts every load, and uses none
//   summarize(share)     returns the share's Statistic, and keeps what write() needs
//   write(share, total)  stores the results, given the whole row's Statistic
template <class Traits, Op = Traits::kOp>
class Formula;

}  // namespace ridgeline::rowwise
