#pragma once

#include <nvml.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "probe/record/record.h"

namespace ridgeline::harness {

namespace nvml {

// Gives a function by its name, or null. Throws Unsupported if there is no library.
using Library = std::function<void*(const char* name)>;

// The driver's own.
void* system_library(const char* name);

// A function's name, with the type that nvml.h gives it.
template <class Function>
struct Named {
  const char* name;
};

}  // namespace nvml

// What CUDA knows of a card. It makes no context, so the card's load can still be read without this process's share.
probe::Card identify_card(int index);

// Most cards average it over a second. An instant reading swings round the power limit, and well above it.
enum class Power : std::uint8_t { averaged, instant };

struct Reading {
  std::optional<double> sm_mhz;
  std::optional<double> power_w;
  std::optional<double> temperature_c;
  std::optional<std::uint64_t> throttle;  // a bit for each of probe::kThrottleNames
};

// Reads one card through NVML, and changes nothing. What cannot be read is empty, and its reason is kept; nothing
// throws. One thread at a time may use it.
class Telemetry {
 public:
  // `pause` lies between two looks at the load.
  explicit Telemetry(const probe::Card& card, nvml::Library library = nvml::system_library,
                     std::chrono::milliseconds pause = std::chrono::milliseconds(100));

  Reading read(Power power = Power::averaged);

  // Fills in NVML's facts, and the reason for each reading that has failed.
  void describe(probe::Card& card);

  // Before this process has a context on the card, and once it has left the card idle. Both wait for the counters to
  // forget work that has ended.
  report::OtherLoad load_before();
  report::OtherLoad load_after();

 private:
  template <class Function, class... Arguments>
  nvmlReturn_t call(nvml::Named<Function> function, Arguments... arguments);
  template <class Value = unsigned, class Function, class... Arguments>
  std::optional<Value> query(const char* reading, nvml::Named<Function> function, Arguments... arguments);
  bool succeeded(const char* reading, nvmlReturn_t status);

  std::optional<double> power_w(Power power);
  std::optional<double> settled_busy_percent();
  std::optional<int> process_count();

  nvml::Library library_;
  std::chrono::milliseconds pause_;
  nvmlDevice_t handle_ = nullptr;
  std::string lost_;
  std::map<std::string, std::string> unknown_;
};

}  // namespace ridgeline::harness
