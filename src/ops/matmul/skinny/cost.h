#pragma once

#include "ops/matmul/skinny/plan.h"

namespace ridgeline::ops::matmul::skinny {

// In clocks, fitted on an H100 by scripts/fit_matmul.cpp.
struct Constants {
  double start = 810;
  double start_of_full_chip = 1020;
  // Along the path of one warp:
  double block_latency = 1050;
  double stage_latency = 350;
  double round_trip = 135;  // once the ring is full
  double copy_latency = 50;
  double step_latency = 101;
  double read_latency = 1.65;
  double store_latency = 63;
  double summed_store_latency = 232;
  // Of the whole SM:
  double block = 816;
  double stage = 174;
  double read = 1.89;
  double multiply = 0.3;  // without tensor cores
  double copied_byte = 0.0268;
  double copied_line = 0.062;
  double output = 0.035;
  double output_line = 0.00569;
  double share = 0.0557;
  // Of the chip:
  double dram_byte = 0.000519;
  double split = 2160;
  double split_sum = 0.00178;
  double split_part = 4.31;
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::skinny
