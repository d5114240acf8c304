#pragma once

#include "ops/matmul/shallow/plan.h"

namespace ridgeline::ops::matmul::shallow {

// In clocks, fitted on an H100 and an H200 by scripts/fit_matmul.cpp.
struct Constants {
  double start = 1230;
  double crowded_start = 597;  // for more blocks than SMs, which prefetch nothing
  // Along the path of one block:
  double step_latency = 834;
  double group_latency = 511;
  // Of the whole SM:
  double block = 499;
  double vector_step = 138;  // for each operand
  double element_step = 266;
  double output = 0.0388;
  double edge = 0.828;  // of a row that ends within a sector
  // Of the chip:
  double dram_second = 1.47e9;  // at its rated speed
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::shallow
