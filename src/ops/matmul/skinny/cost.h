#pragma once

#include "ops/matmul/skinny/plan.h"

namespace ridgeline::ops::matmul::skinny {

// In clocks, fitted on an H100 by scripts/fit_matmul.cpp.
struct Constants {
  double start = 1500;
  double start_of_full_chip = 300;
  // Along the path of one warp:
  double block_latency = 900;
  double stage_latency = 250;
  double round_trip = 600;  // once the ring is full
  double copy_latency = 40;
  double step_latency = 60;
  double read_latency = 6;
  double store_latency = 15;
  double summed_store_latency = 100;
  // Of the whole SM:
  double block = 400;
  double stage = 100;
  double read = 1.2;
  double multiply = 0.3;  // without tensor cores
  double copied_byte = 0.025;
  double copied_line = 0.5;
  double output = 0.1;
  double output_line = 2;
  double share = 0.05;
  // Of the chip:
  double dram_byte = 0.0006;
  double split = 2200;
  double split_sum = 0.004;
  double split_part = 5;
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::skinny
