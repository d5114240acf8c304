// The compiled kernels, as host code sees them.
#pragma once

#include "ops/rows/problem.h"
#include "ops/rows/tiling.h"

namespace ridgeline::ops::rows {

constexpr int kMaxStatisticBytes = 8;

// Each group's part of dweight, in scratch memory.
struct GroupSums {
  float* data = nullptr;  // null if there is one group, which writes dweight itself
  std::int64_t pitch = 0;
};

struct Parameters {
  Tiling tiling = {};
  bool starts_next_early = true;
  int part_count = 0;
  void* parts = nullptr;  // [rows, part_count] statistics, from a stream's first pass
  GroupSums group_sums = {};
  Problem problem = {};
};

using EntryPoint = void (*)(Parameters);

EntryPoint block_kernel(const Problem& problem, int slots);
EntryPoint batch_kernel(const Problem& problem);
EntryPoint cluster_kernel(const Problem& problem, int slots);
EntryPoint first_pass_kernel(const Problem& problem, int slots);
EntryPoint second_pass_kernel(const Problem& problem, int slots);
EntryPoint one_pass_kernel(const Problem& problem, int slots);

}  // namespace ridgeline::ops::rows
