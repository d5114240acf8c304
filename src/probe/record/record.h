// What `probe` found on one card, as docs/probe.md describes it. Whatever is unknown is empty, never zero.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "probe/record/tests.h"
#include "report/other_load.h"

namespace ridgeline::probe {

struct Card {
  int index = 0;  // as CUDA numbered it
  std::string name = {};
  std::string uuid = {};
  std::string pci_bus_id = {};
  std::optional<int> compute_capability = {};  // 10 * major + minor
  std::optional<int> sm_count = {};
  std::optional<std::int64_t> memory_bytes = {};
  std::optional<double> memory_mhz = {};
  std::optional<int> memory_bus_bits = {};
  std::string cuda_driver = {};

  // From NVML.
  std::string driver = {};
  std::optional<double> top_sm_mhz = {};
  std::optional<double> power_limit_w = {};  // as enforced
  std::optional<double> default_power_limit_w = {};
  std::optional<bool> ecc_enabled = {};
  std::optional<std::int64_t> uncorrected_errors = {};  // since the driver was loaded
  std::optional<int> remapped_rows = {};
  std::optional<bool> remapping_pending = {};
  std::optional<bool> remapping_failed = {};
  std::optional<int> pcie_generation = {};
  std::optional<int> top_pcie_generation = {};
  std::optional<int> pcie_lanes = {};
  std::optional<int> top_pcie_lanes = {};
  std::string lost = {};                            // NVML's words, if the card fell off the bus or needs a reset
  std::map<std::string, std::string> unknown = {};  // why, by reading

  bool operator==(const Card&) const = default;
};

enum class Status : std::uint8_t {
  ok,
  wrong,    // it gave a wrong result
  failed,   // the card faulted
  skipped,  // it could not run
  absent,   // the card lacks the hardware
};

inline constexpr std::array<std::string_view, 5> kStatusNames{"ok", "wrong", "failed", "skipped", "absent"};
constexpr std::string_view name_of(Status status) { return kStatusNames.at(static_cast<std::size_t>(status)); }

// By their bit in NVML's mask.
inline constexpr std::array<std::string_view, 9> kThrottleNames{
    "idle",       "clock_setting",    "power_cap",        "hardware_slowdown",
    "sync_boost", "software_thermal", "hardware_thermal", "power_brake",
    "display"};

// One test at one size.
struct Measurement {
  Test test = Test::fp64;
  std::int64_t size = 0;  // a matmul's M, N and K, or a copy's bytes
  Status status = Status::ok;
  std::string reason = {};          // unless ok
  std::string implementation = {};  // "ridgeline" or "cublaslt"; for a copy, "cuda"
  std::string detail = {};          // Ridgeline's kernel, or the card that was copied to
  std::string caveat = {};          // why the rate understates the card, if it does
  std::optional<double> rate = {};  // in the test's unit; present exactly if ok
  std::optional<double> seconds = {};
  std::optional<double> sm_mhz = {};  // these three are medians
  std::optional<double> power_w = {};
  std::optional<double> temperature_c = {};
  std::vector<std::string> throttle = {};
  std::optional<double> error = {};  // of a matmul's worst compared row

  bool operator==(const Measurement&) const = default;
};

// The best rates of a healthy card.
struct Reference {
  std::string model;  // as CUDA names it
  std::string source;
  std::map<Test, double> rates = {};
  std::vector<Test> by_ridgeline = {};  // the tests of a baseline whose rate came from Ridgeline's kernel

  bool operator==(const Reference&) const = default;
};

// Worst first.
enum class Outcome : std::uint8_t { bad, not_measured, pass };

constexpr std::string_view name_of(Outcome outcome) {
  return std::array{"bad", "not measured", "pass"}.at(static_cast<std::size_t>(outcome));
}

struct Verdict {
  Outcome outcome = Outcome::not_measured;
  std::vector<std::string> reasons = {};  // at least one; the gravest first
  std::vector<std::string> notes = {};    // worth knowing, but they decide nothing

  bool operator==(const Verdict&) const = default;
};

struct Record {
  std::string host = {};
  std::string utc = {};
  std::string ridgeline_version = {};
  std::string commit = {};
  std::string cublaslt_version = {};
  std::optional<double> price_per_hour = {};
  std::string stopped = {};  // why the probe ended early, if it did
  Card card = {};
  report::OtherLoad load_before = {};
  report::OtherLoad load_after = {};
  std::optional<Reference> reference = {};  // what the card is judged against
  std::vector<Measurement> measurements = {};
  std::vector<Measurement> soak = {};          // its windows, in order
  std::optional<Verdict> stated_verdict = {};  // from a CSV, which lacks the readings to work it out afresh

  bool operator==(const Record&) const = default;

  // The test's fastest measurement that is ok, or null.
  const Measurement* best(Test test) const {
    const Measurement* found = nullptr;
    for (const Measurement& one : measurements) {
      if (one.test == test && one.rate && (found == nullptr || one.rate > found->rate)) found = &one;
    }
    return found;
  }
};

}  // namespace ridgeline::probe
