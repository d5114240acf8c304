#pragma once

#include <thread>
#include <vector>

#include "harness/telemetry/telemetry.h"
#include "harness/workloads/result.h"

namespace ridgeline::harness {

// Reads the card on a thread of its own, since a card that idled during each reading would run cooler and faster.
class Watch {
 public:
  // Without telemetry, nothing is known.
  Watch(Telemetry* telemetry, Power power);

  // The medians of the readings, and the reasons for throttling that are in a fifth of them, and in at least `fewest`:
  // an ordinary change of clock shows as a slowdown for a moment.
  workloads::CardState finish(int fewest = 1);

 private:
  std::vector<Reading> readings_;
  std::jthread thread_;
};

}  // namespace ridgeline::harness
