#pragma once

#include <string>
#include <vector>

#include "report/cases.h"

namespace ridgeline::report {

// What a case's speed-ups are over. For Ridgeline that is its fastest timed peer, else its copy. In a case without
// Ridgeline it is torch, else the first variant. Null if there is none.
const workloads::Result* baseline_of(Rows one_case);

// Two timed rows of one case.
struct Match {
  const workloads::Result* row;
  const workloads::Result* baseline;

  double speed_up() const { return baseline->timing.median_us / row->timing.median_us; }
  bool has_peer() const { return baseline->variant != workloads::kCopyVariant; }
  // A copy is a floor, which nothing is expected to beat.
  bool lost() const { return has_peer() && speed_up() < 1; }
};

// Each of Ridgeline's rows against the baseline; in a case without any, each other variant.
std::vector<Match> matches_of(Rows one_case);

// One variant against its baselines, over cases that differ only in shape.
struct Group {
  std::vector<Match> matches;
  std::string baseline = {};  // its variant, or "fastest peer" where that changes from case to case
  std::size_t lost = 0;
  double geometric_mean = 0;
  Match worst = {};
};

// Leaves out forced kernels, and cases in which either side has no time. A case's rows must be adjacent.
std::vector<Group> summarize(Rows rows);

}  // namespace ridgeline::report
