#pragma once

#include "ops/matmul/skinny/plan.h"

namespace ridgeline::ops::matmul::skinny {

// In clocks, fitted on an H200 by scripts/fit_matmul.cpp.
struct Constants {
  double start = 1040;
  double start_of_full_chip = 1180;
  // Along the path of one warp:
  double block_latency = 1380;
  double stage_latency = 230;
  double round_trip = 632;  // once the pipeline is full
  double copy_latency = 46;
  double step_latency = 34.9;
  double read_latency = 4;
  double store_latency = 76.9;
  double summed_store_latency = 304;
  // Of the whole SM:
  double block = 1060;
  double stage = 91.6;
  double read = 1.8;
  double multiply = 0.3;  // without tensor cores
  double copied_byte = 0.0306;
  double copied_line = 0.00523;
  double output = 0.000891;
  double output_line = 0.00569;
  double share = 0.0147;
  // Of the chip:
  double dram_second = 5.01e8;  // at its rated speed
  double split = 2690;
  double split_sum = 0.000106;
  double split_part = 0.0729;
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::skinny
