// An NVML whose cards a test describes. Only one may live at a time.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>

#include "harness/telemetry/telemetry.h"

namespace ridgeline::harness::nvml {

struct Card {
  unsigned sm_mhz = 1600;
  unsigned power_limit_mw = 300'000;
  std::uint64_t throttle = 0x4;
  std::deque<unsigned> busy_percents = {0};  // one for each look; the last stays
  unsigned processes = 0;
  nvmlReturn_t status = NVML_SUCCESS;  // of every query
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
  nvmlReturn_t init_status = NVML_SUCCESS;

 private:
  static inline Fake* current = nullptr;

  template <class Function>
  static void* address_of(Function function) {
    return reinterpret_cast<void*>(+function);
  }

  template <class Value>
  static nvmlReturn_t answer(Card* card, Value* out, Value value) {
    if (card->status == NVML_SUCCESS) *out = value;
    return card->status;
  }

  static nvmlReturn_t find_card(const char* address, Card** card) {
    if (!current->cards.contains(address)) return NVML_ERROR_NOT_FOUND;
    *card = &current->cards.at(address);
    return NVML_SUCCESS;
  }

  static nvmlReturn_t utilization(Card* card, nvmlUtilization_t* out) {
    const unsigned percent = card->busy_percents.front();
    if (card->busy_percents.size() > 1) card->busy_percents.pop_front();
    return answer(card, out, {percent, 0});
  }

  static nvmlReturn_t processes(Card* card, unsigned* count, void* /*room*/) {
    const nvmlReturn_t status = answer(card, count, card->processes);
    return status == NVML_SUCCESS && card->processes > 0 ? NVML_ERROR_INSUFFICIENT_SIZE : status;
  }

  static nvmlReturn_t fields(Card* card, int /*count*/, nvmlFieldValue_t* value) {
    value->nvmlReturn = answer(card, &value->value.uiVal, 330'000U);
    return NVML_SUCCESS;
  }

  const std::map<std::string, void*> table_{
      {"nvmlInit_v2", address_of([] { return current->init_status; })},
      {"nvmlDeviceGetHandleByPciBusId_v2", address_of(find_card)},
      {"nvmlDeviceGetUtilizationRates", address_of(utilization)},
      {"nvmlDeviceGetComputeRunningProcesses_v3", address_of(processes)},
      {"nvmlDeviceGetFieldValues", address_of(fields)},
      {"nvmlDeviceGetPowerUsage", address_of([](Card* card, unsigned* out) { return answer(card, out, 299'000U); })},
      {"nvmlDeviceGetClockInfo",
       address_of([](Card* card, int, unsigned* out) { return answer(card, out, card->sm_mhz); })},
      {"nvmlDeviceGetTemperature", address_of([](Card* card, int, unsigned* out) { return answer(card, out, 60U); })},
      {"nvmlDeviceGetCurrentClocksThrottleReasons",
       address_of([](Card* card, std::uint64_t* out) { return answer(card, out, card->throttle); })},
      {"nvmlDeviceGetEnforcedPowerLimit",
       address_of([](Card* card, unsigned* out) { return answer(card, out, card->power_limit_mw); })},
      {"nvmlDeviceGetPowerManagementDefaultLimit",
       address_of([](Card* card, unsigned* out) { return answer(card, out, 300'000U); })},
  };
};

}  // namespace ridgeline::harness::nvml
