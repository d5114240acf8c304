// An NVML whose cards a test describes. Only one may live at a time.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>

#include "harness/telemetry/nvml.h"

namespace ridgeline::harness::nvml {

struct Card {
  unsigned sm_mhz = 1600;
  unsigned power_limit_mw = 300'000;
  std::uint64_t throttle = 0x4;
  std::deque<unsigned> busy_percents = {0};  // one for each look; the last stays
  unsigned processes = 0;
  Status status = kSuccess;  // of every query
};

class Fake {
 public:
  Fake() { current = this; }
  Fake(const Fake&) = delete;
  Fake& operator=(const Fake&) = delete;

  Library library() {
    return [this](const char* name) {
      return missing.contains(name) || !table_.contains(name) ? nullptr : table_.at(name);
    };
  }

  std::map<std::string, Card> cards;  // by PCI address
  std::set<std::string> missing;      // functions
  Status init_status = kSuccess;

 private:
  static inline Fake* current = nullptr;

  template <class Function>
  static void* address_of(Function function) {
    return reinterpret_cast<void*>(+function);
  }

  template <class Value>
  static Status answer(Handle card, Value* out, Value value) {
    if (card->status == kSuccess) *out = value;
    return card->status;
  }

  static Status find_card(const char* address, Handle* card) {
    constexpr Status kNotFound = 6;
    if (!current->cards.contains(address)) return kNotFound;
    *card = &current->cards.at(address);
    return kSuccess;
  }

  static Status utilization(Handle card, Utilization* out) {
    const unsigned percent = card->busy_percents.front();
    if (card->busy_percents.size() > 1) card->busy_percents.pop_front();
    return answer(card, out, {percent, 0});
  }

  static Status processes(Handle card, unsigned* count, void* /*room*/) {
    const Status status = answer(card, count, card->processes);
    return status == kSuccess && card->processes > 0 ? kInsufficientSize : status;
  }

  static Status fields(Handle card, int /*count*/, FieldValue* value) {
    value->status = answer(card, &value->value, 330'000U);
    return kSuccess;
  }

  const std::map<std::string, void*> table_{
      {"nvmlInit_v2", address_of([] { return current->init_status; })},
      {"nvmlDeviceGetHandleByPciBusId_v2", address_of(find_card)},
      {"nvmlDeviceGetUtilizationRates", address_of(utilization)},
      {"nvmlDeviceGetComputeRunningProcesses_v3", address_of(processes)},
      {"nvmlDeviceGetFieldValues", address_of(fields)},
      {"nvmlDeviceGetPowerUsage", address_of([](Handle card, unsigned* out) { return answer(card, out, 299'000U); })},
      {"nvmlDeviceGetClockInfo",
       address_of([](Handle card, int, unsigned* out) { return answer(card, out, card->sm_mhz); })},
      {"nvmlDeviceGetTemperature", address_of([](Handle card, int, unsigned* out) { return answer(card, out, 60U); })},
      {"nvmlDeviceGetCurrentClocksThrottleReasons",
       address_of([](Handle card, std::uint64_t* out) { return answer(card, out, card->throttle); })},
      {"nvmlDeviceGetEnforcedPowerLimit",
       address_of([](Handle card, unsigned* out) { return answer(card, out, card->power_limit_mw); })},
      {"nvmlDeviceGetPowerManagementDefaultLimit",
       address_of([](Handle card, unsigned* out) { return answer(card, out, 300'000U); })},
  };
};

}  // namespace ridgeline::harness::nvml
