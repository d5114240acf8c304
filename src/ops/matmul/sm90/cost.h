#pragma once

#include "ops/matmul/sm90/plan.h"

namespace ridgeline::ops::matmul::sm90 {

// What awkward shapes add, in clocks. Fitted on an H100 by scripts/fit_matmul.cpp.
struct Constants {
  // For a line that TMA asks for, if it:
  double straddling_line = 3.5;             // lies across two of L2's, with every SM busy
  double straddling_whole_sectors = 0.369;  // a factor of that
  double ragged_line = 0.362;               // starts within a sector
  double clipped_line = 1.2;                // runs past the operand's end
  double tiny_line = 2.5;                   // does so within a sector
  double clipped_k = 2.16;                  // a factor of those two, along k
  double absent_line = 6.65;
  // For a stage of straddling lines:
  double stage_latency = 960;
  double pair_latency = 322;
  // For a tile's results:
  double thread_stored_line = 6.35;  // of a patch
  double across_stored_line = 63.9;
  double thread_stored_latency = 39.6;
  double ragged_stored_line = 2.07;
  double dram_thread_stored_byte = 0.0005;
  // For the call:
  double awkward_start = 132;
  double repack = 2070;
  double repacked_byte = 0.000877;
  double repacked_dram_byte = 0.000415;
  double split = 2160;
  double split_sum = 0.00365;
  double across_sum = 0.0412;
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::sm90
