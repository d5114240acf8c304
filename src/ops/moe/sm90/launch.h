#pragma once

#include <cuda.h>

#include "ops/moe/sm90/plan.h"
#include "ops/moe/sorted/layer.h"

namespace ridgeline::ops::moe::sm90 {

struct Parameters {
  CUtensorMap map;  // of weights that are not packed
  Gemm gemm;
  int pipeline_bytes;
};

using KernelFunction = void (*)(Parameters);
constexpr int kThreads = 384;

KernelFunction instance_for(Encoding encoding, int blocks_per_sm);
void run(const Problem& problem, const Call& call);

}  // namespace ridgeline::ops::moe::sm90
