#pragma once

#include <cuda.h>

#include "ops/linear/problem.h"
#include "ops/linear/sm90/plan.h"
#include "ops/matmul/problem.h"
#include "runtime/kernel_table.h"

namespace ridgeline::ops::linear::sm90 {

struct Parameters {
  CUtensorMap maps[3];  // of x, the weight and a 16-bit output
  Schedule schedule;
  int clusters;
  int blocks;   // of a cluster
  int x_lines;  // that each of them loads
  int m;
  int n;
  matmul::Matrix x_scales;
  matmul::Matrix weight_scales;
  matmul::Matrix out;  // in 16 bits with rows of whole vectors, or else the first split's sums
  matmul::Matrix bias;
  std::int64_t split_stride;
  bool streams_weight;
};

using KernelFunction = void (*)(Parameters);
KernelFunction instance_of(std::size_t tile);

void run(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::linear::sm90
