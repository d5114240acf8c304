#pragma once

#include "ops/attention/sm80/tiles.h"
#include "ops/attention/tiled/backward.h"

namespace ridgeline::ops::attention::sm80 {

// Both kernels have a block for each entry.
struct ForwardParameters {
  Problem problem;  // in fp8, with the transposed values as v
  TileOrder order;
};

struct BackwardParameters {
  BackwardProblem problem;
  Workspace workspace;
  Divisor group;
};

using ForwardKernel = void (*)(ForwardParameters);
using BackwardKernel = void (*)(BackwardParameters);

ForwardKernel forward_instance(std::size_t tile, DType dtype);
BackwardKernel backward_instance(std::size_t tile, DType dtype);

}  // namespace ridgeline::ops::attention::sm80
