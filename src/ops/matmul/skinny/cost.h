#pragma once

#include "ops/matmul/skinny/plan.h"

namespace ridgeline::ops::matmul::skinny {

// In clocks, fitted on an H100 by scripts/fit_matmul.cpp.
struct Constants {
  double start = 727;
  double start_of_full_chip = 998;
  // Along the path of one warp:
  double block_latency = 1130;
  double stage_latency = 353;
  double round_trip = 262;  // once the ring is full
  double copy_latency = 55.2;
  double step_latency = 89.7;
  double read_latency = 0.932;
  double store_latency = 65;
  double summed_store_latency = 251;
  // Of the whole SM:
  double block = 931;
  double stage = 104;
  double read = 1.82;
  double multiply = 0.3;  // without tensor cores
  double copied_byte = 0.0298;
  double copied_line = 0.00565;
  double output = 0.00182;
  double output_line = 0.00569;
  double share = 0.0545;
  // Of the chip:
  double dram_byte = 0.000485;
  double split = 2240;
  double split_sum = 0.00163;
  double split_part = 1.27;
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::skinny
