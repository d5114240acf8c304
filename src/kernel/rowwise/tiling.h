// Which thread holds which elements. Host code too, so that tests can check it without a GPU.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernel/rowwise/problem.h"
#include "runtime/portable.h"

namespace ridgeline::rowwise {

constexpr int kMaxThreads = 512;  // in a block
constexpr int kMaxClusterBlocks = 16;
constexpr int kMaxLooseColumns = 16;  // of a peeled row; its team needs a thread for each

constexpr int kMostSlotsAhead = 2;  // with these, a thread that takes row after row can load the next while it computes

// A row is cut into segments, and a team of threads holds a segment: thread t has its accesses t, t + team and so on.
// A block is some teams on different rows. Block b has segment b % segments of the rows of group b / segments.
struct Tiling {
  int team = 1;  // a power of two, or a multiple of 32
  int teams = 1;
  int slots = 1;  // as the kernel was compiled
  int segments = 1;
  int groups = 1;
  bool interleaved = false;  // a block's rows are `groups` apart, not adjacent

  RIDGELINE_HOST_DEVICE int threads() const { return team * teams; }
  std::int64_t blocks() const { return std::int64_t{groups} * segments; }
  RIDGELINE_HOST_DEVICE int segment_columns(int width) const { return team * slots * width; }

  RIDGELINE_HOST_DEVICE std::int64_t first_row(int group, int team_index) const {
    return interleaved ? group + (std::int64_t{groups} * team_index) : team_index + (std::int64_t{teams} * group);
  }

  // A team that takes several rows takes them this far apart. Such teams are all on the card at once, so it is small.
  RIDGELINE_HOST_DEVICE int row_step() const { return groups * teams; }
};

// The floats of shared memory in which a thread sums dweight. It reaches them in packs of up to 4, and a loose column
// takes a whole pack. An odd number of packs puts neighbouring threads on different banks.
constexpr int column_sums_per_thread(Layout layout, int width, int slots) {
  const int pack = std::min(width, 4);
  return (((slots * width / pack) + (layout == Layout::peeled ? 1 : 0)) | 1) * pack;
}

// Where the groups' sums for dweight lie in scratch memory, in floats. Each group's body starts on 16 bytes.
struct GroupSumLayout {
  explicit GroupSumLayout(const Problem& problem)
      : origin(-problem.first_head & 3), pitch(round_up(problem.columns, 4) + (-problem.head_step & 3)) {}

  std::int64_t bytes(int groups) const { return round_up(origin + (groups * pitch), 4) * std::int64_t{sizeof(float)}; }

  std::int64_t origin;
  std::int64_t pitch;
};

// The columns of a row that are reached in whole accesses. Those before and after are loose.
struct Body {
  int begin;
  std::int64_t end;

  RIDGELINE_HOST_DEVICE int loose_count(std::int64_t columns) const { return static_cast<int>(columns - end) + begin; }
  RIDGELINE_HOST_DEVICE std::int64_t loose_column(int index) const {
    return index < begin ? index : end + (index - begin);
  }
};

// The weight is read in aligned vectors even where the row's start elsewhere. So the body ends within the weight's last
// whole vector, which leaves fewer than 2 * width loose columns.
RIDGELINE_HOST_DEVICE Body body_of(const Problem& problem, Layout layout, int width, std::int64_t row) {
  if (layout != Layout::peeled) return {0, problem.columns};
  const int head = static_cast<int>((problem.first_head + (row * problem.head_step)) & (width - 1));
  return {head, (problem.columns & -width) - (-head & (width - 1))};
}

// One thread's columns.
struct Span {
  std::int64_t first = 0;
  int step = 0;   // from one slot to the next
  int reach = 0;  // slots that start less than this past `first` are in use
  int loose = 0;  // from `first` to its loose column
  bool has_loose = false;

  RIDGELINE_HOST_DEVICE bool has(int slot) const { return slot * step < reach; }
};

RIDGELINE_HOST_DEVICE Span span_of(const Problem& problem, const Tiling& tiling, Body body, int width,
                                   std::int64_t segment, int thread) {
  const int length = tiling.segment_columns(width);
  const std::int64_t begin = body.begin + (segment * length);
  const int used = static_cast<int>(std::min<std::int64_t>(body.end - begin, length));
  const int offset = thread * width;
  return {.first = begin + offset,
          .step = tiling.team * width,
          .reach = used - offset,
          .loose = static_cast<int>(body.loose_column(thread) - (begin + offset)),
          .has_loose = segment == 0 && thread < body.loose_count(problem.columns)};
}

// Each group's part of a gradient, in scratch memory.
struct GroupSums {
  float* data = nullptr;  // null if there is one group, which writes the gradient itself
  std::int64_t pitch = 0;

  // dbias's follow dweight's.
  RIDGELINE_HOST_DEVICE GroupSums of(int which, int groups) const { return {data + (pitch * which * groups), pitch}; }
};

struct Parameters {
  Tiling tiling = {};
  bool starts_next_early = true;
  int rows_ahead = 0;  // from a cluster's row to the one that it asks L2 for
  int part_count = 0;
  void* parts = nullptr;  // [rows, part_count] statistics, from a stream's first pass
  GroupSums group_sums = {};
  Problem problem = {};
};

}  // namespace ridgeline::rowwise
