#pragma once

#include "ops/matmul/skinny/plan.h"

namespace ridgeline::ops::matmul::skinny {

// In clocks, fitted on an H100 by scripts/fit_matmul.cpp.
struct Constants {
  double start = 696;
  double start_of_full_chip = 1010;
  // Along the path of one warp:
  double block_latency = 1150;
  double stage_latency = 345;
  double round_trip = 192;  // once the pipeline is full
  double copy_latency = 53.6;
  double step_latency = 97.9;
  double read_latency = 0.987;
  double store_latency = 73.3;
  double summed_store_latency = 264;
  // Of the whole SM:
  double block = 1000;
  double stage = 66.1;
  double read = 1.75;
  double multiply = 0.3;  // without tensor cores
  double copied_byte = 0.0324;
  double copied_line = 0.123;
  double output = 0.00735;
  double output_line = 0.00569;
  double share = 0.035;
  // Of the chip:
  double dram_byte = 0.00045;
  double split = 2220;
  double split_sum = 0.001;
  double split_part = 0.366;
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::skinny
