#pragma once

#include "ops/matmul/limits.h"
#include "ops/matmul/sm90/plan.h"

namespace ridgeline::ops::matmul::sm90 {

// In clocks, fitted on an H100 and an H200 by scripts/fit_matmul.cpp.
struct Constants {
  double start = 1850;
  double start_of_full_chip = 1040;
  double pair_start = 438;
  double first_line = 2.08;  // of the first stage, which nothing hides
  double prefetch_gain = 438;
  double l2_latency = 733;  // where all is prefetched
  double next_tile = 883;
  double last_output = 0.0663;  // of the last tile
  // For DRAM:
  double dram_second = 1.97e9;  // at its rated speed
  double dram_latency = 2080;
  double second_reading = 0.432;  // a share of an operand's bytes
  double lone_block = 0.304;      // more time, times the share of pairs of SMs that have one block
  double written = 0.00434;       // bytes of an output
  // For a line that TMA asks for, if it:
  double straddling_line = 2.65;            // lies across two of L2's, with every SM busy
  double straddling_whole_sectors = 0.512;  // a factor of that
  double ragged_line = 0.0629;              // starts within a sector
  double clipped_line = 0.624;              // runs past the operand's end
  double tiny_line = 1.56;                  // does so within a sector
  double clipped_k = 2.26;                  // a factor of those two, along k
  double absent_line = 8.7;
  // For each block that reads an operand of short lines, which:
  double crowded_row = 1.64;    // run along k
  double crowded_column = 4.2;  // run across it
  double crowded_ragged = 1.5;  // a factor, if they lie across sectors
  // For a stage of straddling lines:
  double stage_latency = 1320;
  double pair_latency = 460;
  // For a large cluster:
  double multicast_byte = 0.009;  // that reaches a block
  double multicast_line = 3.57;   // that it asks for, with every SM busy
  double multicast_step = 114;
  double large_step = 6.08;  // for each of its blocks
  // For a tile's results:
  double thread_stored_line = 1.65;  // of a patch
  double across_stored_line = 68.1;
  double across_mapped_line = 5.58;
  double thread_stored_latency = 73.1;
  double ragged_stored_line = 1.75;
  double dram_thread_stored_byte = 0.000333;
  // For the call:
  double awkward_start = 743;
  double repack = 2230;
  double repacked_byte = 0.000834;
  double repacked_dram_byte = 0.00021;
  double split = 2710;
  double split_sum = 0.00449;
  double across_sum = 0.0723;
};

// For that many blocks to read from DRAM.
double reading_clocks(double bytes, int blocks, const DeviceFacts& device, const Constants& clocks = {});

double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device, const Constants& clocks = {});

}  // namespace ridgeline::ops::matmul::sm90
