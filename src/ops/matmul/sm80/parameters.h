// What the host tells the cp.async kernel.
#pragma once

#include <cstdint>

#include "kernel/scheduler/static_schedule.h"
#include "ops/matmul/problem.h"
#include "ops/matmul/sm80/tiles.h"

namespace ridgeline::ops::matmul::sm80 {

// a, or b transposed.
struct Source {
  Matrix matrix;
  int extent;
  // Its lines are aligned and run along m or n. If not, they are aligned and run along k; but fp32 may lie in any way.
  bool across;
};

struct Parameters {
  Schedule schedule;
  Source a;
  Source b;
  std::int64_t k;
  Matrix out;
  std::int64_t split_stride;  // of out
  bool out_in_runs;           // its rows are whole, aligned runs of 16 bytes of accumulators
  Epilogue epilogue;
};

using KernelFunction = void (*)(Parameters);

// Defined in the sources named instances_*, which compile in parallel.
template <Math kMath>
KernelFunction instance_of(Size size);

}  // namespace ridgeline::ops::matmul::sm80
