#pragma once

#include "ops/matmul/skinny/plan.h"

namespace ridgeline::ops::matmul::skinny {

// In clocks, fitted on an H100 by scripts/fit_matmul.cpp.
struct Constants {
  double start = 810;
  double start_of_full_chip = 965;
  // Along the path of one warp:
  double block_latency = 1050;
  double stage_latency = 350;
  double round_trip = 207;  // once the ring is full
  double copy_latency = 55.2;
  double step_latency = 90.1;
  double read_latency = 1.17;
  double store_latency = 63;
  double summed_store_latency = 248;
  // Of the whole SM:
  double block = 889;
  double stage = 133;
  double read = 1.85;
  double multiply = 0.3;  // without tensor cores
  double copied_byte = 0.028;
  double copied_line = 0.0122;
  double output = 0.00767;
  double output_line = 0.00569;
  double share = 0.0554;
  // Of the chip:
  double dram_byte = 0.000461;
  double split = 2230;
  double split_sum = 0.0016;
  double split_part = 2.28;
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::skinny
