// What was found for one variant of one case: a row of a result file. docs/results.md defines the fields.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/workloads/case.h"

namespace ridgeline::workloads {

// The library's own choice of kernel. A forced kernel is "ridgeline:<kernel>".
constexpr std::string_view kOwnVariant = "ridgeline";
// Moves the case's bytes and computes nothing.
constexpr std::string_view kCopyVariant = "copy";

enum class Status : std::uint8_t { ok, wrong, skipped };

// While it worked. Whatever is unknown is empty.
struct CardState {
  std::optional<double> sm_mhz = {};
  std::optional<double> power_w = {};
  std::optional<double> temperature_c = {};
  std::vector<std::string> throttle = {};  // of probe::kThrottleNames
};

struct Timing {
  double median_us = 0;
  double spread = 0;  // the interquartile range over the median
  int samples = 0;
  int calls_per_sample = 0;
  bool noisy = false;  // the spread was high, also when measured again
  CardState card = {};
};

struct Result {
  Case which;
  std::string timing_mode;
  std::string cache;
  std::string variant;
  std::string kernel = {};
  Status status = Status::ok;
  std::string reason = {};  // why it is wrong or skipped
  Timing timing = {};       // only if ok
  double flops = 0;
  double bytes = 0;
  double error = 0;
  double max_abs_error = 0;
  double peak_bytes = 0;  // of the card's memory; zero where it was not measured

  bool is_ours() const { return variant.starts_with(kOwnVariant); }
  bool was_checked() const { return status != Status::skipped && variant != kCopyVariant; }
};

}  // namespace ridgeline::workloads
