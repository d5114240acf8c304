#pragma once

#include "ops/matmul/sm90/plan.h"

namespace ridgeline::ops::matmul::sm90 {

// What awkward shapes add, in clocks. Fitted on an H100 by scripts/fit_matmul.cpp.
struct Constants {
  double unfilled_line = 2;
  double short_line = 1;
  double thread_stored_line = 5;  // of a patch
  double across_stored_line = 20;
  double thread_stored_latency = 100;
  double repack = 2500;
  double repacked_byte = 0.0012;
  double split = 3000;
  double split_sum = 0.004;
  double split_tile = 0.1;
  double dram_output_byte = 0.0006;
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::sm90
