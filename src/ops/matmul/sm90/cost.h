#pragma once

#include "ops/matmul/sm90/plan.h"

namespace ridgeline::ops::matmul::sm90 {

// What awkward shapes add, in clocks. Fitted on an H100 by scripts/fit_matmul.cpp.
struct Constants {
  // For a line that TMA asks for, if it:
  double straddling_line = 2.33;            // lies across two of L2's, with every SM busy
  double straddling_whole_sectors = 0.801;  // a factor of that
  double ragged_line = 0.594;               // starts within a sector
  double clipped_line = 1.32;               // runs past the operand's end
  double tiny_line = 2.07;                  // does so within a sector
  double clipped_k = 1.83;                  // a factor of those two, along k
  double absent_line = 2.86;
  // For a stage of straddling lines:
  double stage_latency = 1200;
  double pair_latency = 596;
  // For a large cluster:
  double multicast_byte = 0.00532;  // that reaches a block
  double multicast_line = 3.29;     // that it asks for, with every SM busy
  double multicast_step = 151;
  double large_start = 2.61;
  double large_step = 4;  // for each of its blocks
  // For a tile's results:
  double thread_stored_line = 5.96;  // of a patch
  double across_stored_line = 58.2;
  double thread_stored_latency = 38.9;
  double ragged_stored_line = 1.65;
  double dram_thread_stored_byte = 0.000333;
  // For the call:
  double awkward_start = 43.6;
  double repack = 2170;
  double repacked_byte = 0.000877;
  double repacked_dram_byte = 0.000404;
  double split = 1900;
  double split_sum = 0.00427;
  double across_sum = 0.0736;
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::sm90
