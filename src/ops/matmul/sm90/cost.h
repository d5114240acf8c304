#pragma once

#include "ops/matmul/sm90/plan.h"

namespace ridgeline::ops::matmul::sm90 {

// What awkward shapes add, in clocks. Fitted on an H100 by scripts/fit_matmul.cpp.
struct Constants {
  // For a line that TMA asks for:
  double ragged_line = 1.44;  // and more if it starts within a sector
  double ragged_across = 1.11;
  double clipped_line = 1.13;
  double tiny_line = 2.05;
  double clipped_k = 2.2;
  double absent_line = 5.37;
  double straddling_at_32 = 0.75;
  double straddling_at_64 = 0.5;
  double straddling_in_l2 = 2.77;
  double stage_latency = 955;
  double dram_stage_latency = 778;
  double pair_latency = 986;
  // For a tile's results:
  double thread_stored_line = 7.83;  // of a patch
  double across_stored_line = 65.8;
  double thread_stored_latency = 30.8;
  double ragged_stored_line = 1.18;
  double dram_output_byte = 0.000233;
  double dram_thread_stored_byte = 0.000297;
  // For the other kernels:
  double repack = 2160;
  double repacked_byte = 0.000831;
  double repacked_dram_byte = 0.000489;
  double split = 2090;
  double split_sum = 0.00324;
  double across_sum = 0.0398;
  double awkward_start = 148;
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::sm90
