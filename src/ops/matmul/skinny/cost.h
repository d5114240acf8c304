#pragma once

#include "ops/matmul/skinny/plan.h"

namespace ridgeline::ops::matmul::skinny {

// In clocks, fitted on an H100 and an H200 by scripts/fit_matmul.cpp.
struct Constants {
  double start = 1040;
  double start_of_full_chip = 1220;
  // Along the path of one warp:
  double block_latency = 1400;
  double stage_latency = 252;
  double round_trip = 247;  // once the pipeline is full
  double copy_latency = 42.3;
  double step_latency = 36;
  double read_latency = 3.95;
  double store_latency = 76;
  double summed_store_latency = 300;
  // Of the whole SM:
  double block = 1050;
  double stage = 101;
  double read = 1.82;
  double multiply = 0.3;  // without tensor cores
  double copied_byte = 0.0306;
  double copied_line = 0.00242;
  double output = 0.000824;
  double output_line = 0.00569;
  double share = 0.0159;
  // Of the chip:
  double dram_second = 1.9e9;  // at its rated speed
  double split = 2690;
  double split_sum = 3.96e-5;
  double split_part = 0.0729;
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::skinny
