#include "harness/telemetry/watch.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "report/statistics.h"
#include "runtime/collections.h"

namespace ridgeline::harness {
namespace {

std::vector<std::string> lasting_reasons(const std::vector<Reading>& readings, int fewest) {
  std::vector<std::string> reasons;
  for (std::size_t bit = 0; bit < probe::kThrottleNames.size(); ++bit) {
    const auto is_set = [&](const Reading& reading) { return ((reading.throttle.value_or(0) >> bit) & 1U) != 0; };
    const auto count = std::ranges::count_if(readings, is_set);
    if (count >= fewest && 5 * count >= std::ssize(readings)) reasons.emplace_back(probe::kThrottleNames[bit]);
  }
  return reasons;
}

}  // namespace

Watch::Watch(Telemetry* telemetry, Power power) {
  if (telemetry == nullptr) return;
  thread_ = std::jthread([this, telemetry, power](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    do {
      readings_.push_back(telemetry->read(power));
      std::condition_variable_any().wait_for(lock, stop, std::chrono::milliseconds(40), [] { return false; });
    } while (!stop.stop_requested());
  });
}

workloads::CardState Watch::finish(int fewest) {
  if (!thread_.joinable()) return {};
  thread_.request_stop();
  thread_.join();
  const auto median = [&](auto field) { return report::median_of(transformed(readings_, field)); };
  return {median(&Reading::sm_mhz), median(&Reading::power_w), median(&Reading::temperature_c),
          lasting_reasons(readings_, fewest)};
}

}  // namespace ridgeline::harness
