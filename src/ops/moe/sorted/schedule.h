// Slots are sorted by expert into rows, which makes each expert a group of a grouped GEMM.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernel/scheduler/grouped_schedule.h"
#include "ops/moe/problem.h"

namespace ridgeline::ops::moe {

using namespace gemm;  // NOLINT(google-build-using-namespace): the op is built from its parts

constexpr int kLineBytes = 128;
constexpr int kSwizzleRows = 8;  // an expert's rows start at a multiple of this

struct alignas(16) Totals {
  int tiles;
  int widest_tile;
  int rows;          // with each expert's padding
  int scheduled[3];  // by each GEMM
};

// What the sort leaves in scratch. A slot's place among its expert's is left to chance, since no sum depends on it.
struct Sorting {
  int* ranks;   // [slots]
  int* starts;  // [experts], or null if the ranks are rows
  Totals* totals;
  Band* bands;

  // -1 for a slot without an expert.
  RIDGELINE_HOST_DEVICE int row_of(const Problem& problem, int token, int choice) const {
    const int expert = problem.expert_of(token, choice);
    return expert < 0 ? -1 : (starts == nullptr ? 0 : starts[expert]) + ranks[(token * problem.top_k) + choice];
  }
};

// Activations in scratch, as [steps, rows] of lines that are already swizzled. Any run of rows is then one bulk copy.
struct Lines {
  std::byte* data = nullptr;
  int rows = 0;
  int steps = 0;
  bool fp8 = false;

  static Lines of(int rows, int columns, bool fp8) {
    return {nullptr, rows, ceil_div(columns * (fp8 ? 1 : 2), kLineBytes), fp8};
  }

  std::int64_t bytes() const { return std::int64_t{steps} * rows * kLineBytes; }
  RIDGELINE_HOST_DEVICE int row_vectors() const { return steps * (kLineBytes / 16); }
  RIDGELINE_HOST_DEVICE std::byte* line(int step, int row) const {
    return data + (((std::int64_t{step} * rows) + row) * kLineBytes);
  }

  // Of 16 bytes.
  RIDGELINE_HOST_DEVICE std::byte* vector(int row, unsigned index) const {
    return line(static_cast<int>(index / 8), row) + (16 * ((index ^ static_cast<unsigned>(row)) % 8));
  }
};

}  // namespace ridgeline::ops::moe
