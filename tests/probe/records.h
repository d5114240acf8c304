#pragma once

#include <algorithm>
#include <string>

#include "probe/record/rates.h"

namespace ridgeline::probe {

// An A40 that ran every test at its reference's rate, and at its power cap.
inline Record healthy_record(const std::string& host = "pod") {
  Record record{.host = host,
                .utc = "2026-01-31T12:00:00Z",
                .card = {.name = "NVIDIA A40",
                         .uuid = "GPU-" + host,
                         .compute_capability = 86,
                         .sm_count = 84,
                         .memory_bytes = 48'000'000'000,
                         .power_limit_w = 300,
                         .default_power_limit_w = 300},
                .load_before = {0, 0, 0},
                .reference = healthy_reference_of("NVIDIA A40")};
  for (const TestInfo& info : kTests) {
    if (info.test == Test::card_to_card) continue;
    if (info.least_capability > 86) {
      record.measurements.push_back({info.test, 0, Status::absent, "it needs compute capability 8.9"});
      continue;
    }
    const auto& rates = record.reference->rates;
    record.measurements.push_back({.test = info.test,
                                   .size = 8192,
                                   .implementation = "cublaslt",
                                   .rate = rates.contains(info.test) ? rates.at(info.test) : 25,
                                   .sm_mhz = 1600,
                                   .power_w = 299,
                                   .temperature_c = 60,
                                   .throttle = {"power_cap"}});
  }
  return record;
}

inline Measurement& measurement_of(Record& record, Test test) {
  return *std::ranges::find(record.measurements, test, &Measurement::test);
}

// Its clock and its rates fall together.
inline Record slowed(Record record, double factor) {
  for (Measurement& one : record.measurements) {
    if (!one.rate) continue;
    *one.rate *= factor;
    *one.sm_mhz *= factor;
  }
  return record;
}

}  // namespace ridgeline::probe
