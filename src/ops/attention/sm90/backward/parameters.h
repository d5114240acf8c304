#pragma once

#include "ops/attention/sm90/backward/tiles.h"
#include "ops/attention/sm90/maps.h"
#include "ops/attention/tiled/backward.h"

namespace ridgeline::ops::attention::sm90::backward {

using WorkTile = BackwardWorkTile;

struct Parameters {
  Map maps[kInputs];
  BackwardProblem problem;
  Workspace workspace;
  Divisor group;
  SoftCap cap;  // of the dots
};

using KernelFunction = void (*)(Parameters);

KernelFunction instance(std::size_t tile, DType dtype);

// A wide tile's second kernel. Its boxes are those of the first, so the maps serve both.
struct DqParameters {
  Parameters shared;
  WorkTileList<ForwardWorkTile> list;
  StepLists steps;
};

using DqKernelFunction = void (*)(DqParameters);

DqKernelFunction dq_instance(std::size_t tile, DType dtype);

}  // namespace ridgeline::ops::attention::sm90::backward
