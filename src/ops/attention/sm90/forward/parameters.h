#pragma once

#include "ops/attention/sm90/forward/schedule.h"
#include "ops/attention/sm90/maps.h"

namespace ridgeline::ops::attention::sm90::forward {

struct Parameters {
  Map maps[kInputs];
  Problem problem;
  FixedSchedule schedule;       // unless the sequences are packed,
  WorkTileList<WorkTile> list;  // and then this
  StepLists steps;
  int page_lines;  // of the boxes of a paged cache
  int step_parts;  // of that many lines
  SoftCap cap;     // of the dots
};

using KernelFunction = void (*)(Parameters);

KernelFunction instance(std::size_t tile, DType dtype);

}  // namespace ridgeline::ops::attention::sm90::forward
