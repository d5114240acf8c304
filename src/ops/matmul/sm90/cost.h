#pragma once

#include "ops/matmul/sm90/plan.h"

namespace ridgeline::ops::matmul::sm90 {

// In clocks, fitted on an H100 and an H200 by scripts/fit_matmul.cpp.
struct Constants {
  double start = 2020;
  double start_of_full_chip = 1630;
  double pair_start = 173;
  // For DRAM:
  double dram_second = 1.95e9;  // at its rated speed
  double dram_latency = 1810;
  double second_reading = 0.386;  // a share of an operand's bytes
  double lone_block = 0.148;      // more time, times the share of pairs of SMs that have one block
  double written = 0.00937;       // bytes of an output
  // For a line that TMA asks for, if it:
  double straddling_line = 3.06;            // lies across two of L2's, with every SM busy
  double straddling_whole_sectors = 0.412;  // a factor of that
  double ragged_line = 0.0988;              // starts within a sector
  double clipped_line = 1.24;               // runs past the operand's end
  double tiny_line = 2.55;                  // does so within a sector
  double clipped_k = 1.2;                   // a factor of those two, along k
  double absent_line = 5.85;
  // For a stage of straddling lines:
  double stage_latency = 1760;
  double pair_latency = 193;
  // For a large cluster:
  double multicast_byte = 0.0123;  // that reaches a block
  double multicast_line = 2.86;    // that it asks for, with every SM busy
  double multicast_step = 201;
  double large_start = 0.871;
  double large_step = 2.58;  // for each of its blocks
  // For a tile's results:
  double thread_stored_line = 3.47;  // of a patch
  double across_stored_line = 59;
  double across_mapped_line = 4.95;
  double thread_stored_latency = 58.9;
  double ragged_stored_line = 1.23;
  double dram_thread_stored_byte = 0.000333;
  // For the call:
  double awkward_start = 325;
  double repack = 2320;
  double repacked_byte = 0.000876;
  double repacked_dram_byte = 0.000139;
  double split = 2570;
  double split_sum = 0.00412;
  double across_sum = 0.0956;
};

// Two limits that are nearly equal hinder each other, so this is a little over their maximum.
double slower_of(double x, double y);

// For that many blocks to read from DRAM.
double reading_clocks(double bytes, int blocks, const DeviceFacts& device, const Constants& clocks = {});

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::sm90
