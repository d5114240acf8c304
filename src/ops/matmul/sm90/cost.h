#pragma once

#include "ops/matmul/sm90/plan.h"

namespace ridgeline::ops::matmul::sm90 {

// In clocks, fitted on an H200 by scripts/fit_matmul.cpp.
struct Constants {
  double start = 2020;
  double start_of_full_chip = 1680;
  double pair_start = 121;
  // For DRAM:
  double dram_second = 2.05e9;  // at its rated speed
  double dram_latency = 1830;
  double second_reading = 0.341;  // a share of an operand's bytes
  double written = 0.0195;        // bytes of an output
  // For a line that TMA asks for, if it:
  double straddling_line = 2.54;            // lies across two of L2's, with every SM busy
  double straddling_whole_sectors = 0.358;  // a factor of that
  double ragged_line = 0.0391;              // starts within a sector
  double clipped_line = 0.975;              // runs past the operand's end
  double tiny_line = 2.55;                  // does so within a sector
  double clipped_k = 1.01;                  // a factor of those two, along k
  double absent_line = 10.4;
  // For a stage of straddling lines:
  double stage_latency = 1760;
  double pair_latency = 315;
  // For a large cluster:
  double multicast_byte = 0.0118;  // that reaches a block
  double multicast_line = 2.51;    // that it asks for, with every SM busy
  double multicast_step = 196;
  double large_start = 0.871;
  double large_step = 4.26;  // for each of its blocks
  // For a tile's results:
  double thread_stored_line = 4.54;  // of a patch
  double across_stored_line = 83.6;
  double thread_stored_latency = 51.1;
  double ragged_stored_line = 1.91;
  double dram_thread_stored_byte = 0.000333;
  // For the call:
  double awkward_start = 199;
  double repack = 2360;
  double repacked_byte = 0.000823;
  double repacked_dram_byte = 0.000112;
  double split = 2750;
  double split_sum = 0.00405;
  double across_sum = 0.086;
};

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::sm90
