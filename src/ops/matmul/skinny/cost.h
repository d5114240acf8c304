#pragma once

#include "ops/matmul/skinny/plan.h"

namespace ridgeline::ops::matmul::skinny {

// In clocks, fitted on an H100 and an H200 by scripts/fit_matmul.cpp.
struct Constants {
  double start = 962;
  double start_of_full_chip = 1200;
  // Along the path of one warp:
  double block_latency = 1440;
  double stage_latency = 28.3;
  double round_trip = 783;  // once the pipeline is full
  double copy_latency = 38.5;
  double step_latency = 79.8;
  double read_latency = 8.96;
  double store_latency = 62.3;
  double summed_store_latency = 297;
  // Of the whole SM:
  double block = 1180;
  double stage = 40.8;
  double read = 1.43;
  double multiply = 0.3;  // without tensor cores
  double copied_byte = 0.0391;
  double copied_line = 0.00242;
  double output = 0.000858;
  double output_line = 0.00569;
  double share = 0.0421;
  // Of the chip:
  double dram_second = 1.77e9;  // at its rated speed
  double split = 2610;
  double split_sum = 0.000686;
  double split_part = 0.0506;
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::skinny
