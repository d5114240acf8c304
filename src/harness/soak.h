#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "harness/rig.h"
#include "harness/workloads/catalog.h"

namespace ridgeline::harness {

// Checks problems side by side, each on a stream and a host thread of its own.
class Soak {
 public:
  Soak(Device device, Backend backend, int streams);

  // One problem for each stream. Each is checked alone as `verify` would, and again after they have all run at once,
  // several times over. Returns what was wrong with each, or nothing. A DeviceError passes through.
  std::vector<std::string> check(std::span<const workloads::EdgeCase> problems);

 private:
  std::deque<Rig> rigs_;
};

// What this process holds on the host, or what all processes hold on a card.
std::int64_t bytes_in_use(Device device);

// How far the least of the last quarter of some readings lies above the least of the second quarter. The first covers
// warming up, and taking the least hides what is held only for a moment. Zero for fewer than four readings.
std::int64_t growth_of(std::span<const std::int64_t> readings);

}  // namespace ridgeline::harness
