#pragma once

#include "ops/matmul/skinny/plan.h"

namespace ridgeline::ops::matmul::skinny {

// In clocks, fitted on an H100 and an H200 by scripts/fit_matmul.cpp.
struct Constants {
  double start = 1020;
  double start_of_full_chip = 1180;
  // Along the path of one warp:
  double block_latency = 1440;
  double stage_latency = 195;
  double round_trip = 799;  // once the pipeline is full
  double copy_latency = 30.6;
  double step_latency = 102;
  double read_latency = 5.05;
  double store_latency = 73.7;
  double summed_store_latency = 290;
  // Of the whole SM:
  double block = 1170;
  double stage = 37;
  double read = 1.43;
  double multiply = 0.3;  // without tensor cores
  double copied_byte = 0.0391;
  double copied_line = 0.00242;
  double output = 0.000572;
  double output_line = 0.00569;
  double share = 0.0307;
  // Of the chip:
  double dram_second = 1.76e9;  // at its rated speed
  double split = 2640;
  double split_sum = 0.000742;
  double split_part = 0.0506;
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::skinny
