#pragma once

#include "ops/attention/sm80/tiles.h"
#include "ops/attention/tiled/backward.h"

namespace ridgeline::ops::attention::sm80 {

// How a paged cache can be read.
enum class CacheLayout : std::uint8_t { vectors, fp8_vectors, elements };

// Both kernels have a block for each entry.
struct ForwardParameters {
  Problem problem;  // in fp8, with the transposed values as v
  TileOrder order;
  StepLists steps;
  CacheLayout k_layout;
  CacheLayout v_layout;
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
