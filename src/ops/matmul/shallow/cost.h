#pragma once

#include "ops/matmul/shallow/plan.h"

namespace ridgeline::ops::matmul::shallow {

// In clocks, fitted on an H100 and an H200 by scripts/fit_matmul.cpp.
struct Constants {
  double start = 2140;
  // Along the path of one block:
  double step_latency = 891;
  double group_latency = 395;
  // Of the whole SM:
  double block = 636;
  double vector_step = 87.3;  // for each operand
  double element_step = 351;
  double output = 0.0238;
  double edge = 1.69;  // of a row that ends within a sector
  // Of the chip:
  double dram_second = 1.41e9;  // at its rated speed
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::shallow
