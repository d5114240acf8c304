// Where a kernel's pipelines lie in dynamic shared memory.
#pragma once

#include "runtime/portable.h"

namespace ridgeline::ops::attention::sm90 {

constexpr int kLineBytes = 128;
constexpr int kSwizzledLines = 8;  // after which the pattern repeats
constexpr int kGroupRows = 64;     // of a consumer warpgroup
constexpr int kMaxPipelines = 8;
constexpr int kMaxStages = 4;
constexpr int kStaticSharedBytes = 1024;  // the barriers and the work tiles

// A stage is `boxes` boxes of swizzled lines. A row of a tile has a line in each.
struct PipelineLayout {
  int index;  // of its barriers
  int offset;
  int stages;
  int lines;
  int boxes;
  int line_bytes = kLineBytes;

  RIDGELINE_HOST_DEVICE constexpr int box_bytes() const { return lines * line_bytes; }
  RIDGELINE_HOST_DEVICE constexpr int stage_bytes() const { return boxes * box_bytes(); }
  RIDGELINE_HOST_DEVICE constexpr int end() const { return offset + (stages * stage_bytes()); }

  RIDGELINE_HOST_DEVICE constexpr PipelineLayout next(int its_stages, int its_lines, int its_boxes,
                                                      int its_line_bytes = kLineBytes) const {
    return {index + 1, end(), its_stages, its_lines, its_boxes, its_line_bytes};
  }
};

}  // namespace ridgeline::ops::attention::sm90
