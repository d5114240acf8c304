// Keeps a card at one exercise, and takes its rate and its readings.
#pragma once

#include <cstddef>
#include <limits>
#include <string>
#include <vector>

#include "harness/telemetry/telemetry.h"
#include "probe/measure/hardware.h"

namespace ridgeline::probe {

// Seconds a call for each contender, from two calls each.
std::vector<double> rough_times(Exercise& exercise);

class Sustainer {
 public:
  // Warms the card up for that long. The contenders take turns at it, but for those `excused`, and the fastest is kept.
  Sustainer(Exercise& exercise, const Task& task, double warm_up_seconds, const std::vector<std::string>& excused = {});

  // Runs the winner for that long, and at least once; then checks its last result.
  Measurement run(double seconds, harness::Telemetry& telemetry);

 private:
  struct Tally {
    double calls = 0;
    double seconds = 0;  // of the card's time
    double quickest_call = std::numeric_limits<double>::infinity();

    double seconds_per_call() const { return seconds / calls; }
  };

  void keep_busy(std::size_t contender, double seconds, Tally& tally);

  Exercise& exercise_;
  Task task_;
  std::vector<int> calls_per_sample_;
  std::size_t winner_ = 0;
};

// Of one call, in the test's unit times seconds.
double work_of(const Task& task);

}  // namespace ridgeline::probe
