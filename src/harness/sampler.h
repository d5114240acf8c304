// Decides what to time, in what order and for how long. It launches nothing itself.
#pragma once

#include <cstddef>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "harness/telemetry/telemetry.h"
#include "harness/workloads/result.h"

namespace ridgeline::harness {

// Times the variants of one case.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;

  virtual std::size_t variant_count() const = 0;
  // Makes each of the variant's samples this many calls, or fewer. Returns how many.
  virtual int set_calls(std::size_t variant, int calls) = 0;
  // Takes one sample for each entry, back to back. Returns their microseconds a call.
  virtual std::vector<double> sample(std::span<const std::size_t> variants) = 0;
  // Wall time in seconds, on a clock that all stopwatches share.
  virtual double now() const;
};

// Times are in seconds. A round is one sample of each variant.
struct SamplingRules {
  // Samples are short so that the variants meet the same clock speed, which drifts over tens of milliseconds.
  double sample_time = 0.001;
  int most_calls = 30;

  // Warm-up ends once three windows in a row agree. A device that was idle can sit level at a low clock for a while.
  double window_time = 0.015;
  double level_within = 0.02;
  double longest_warm_up = 0.15;
  double idle_after = 0.25;
  double shortest_warm_up_after_idle = 0.2;
  double longest_warm_up_after_idle = 1;

  double time_per_variant = 0.06;
  int most_rounds = 100;
  int fewest_rounds = 9;
  double patience = 3;  // after this long, three rounds will do

  double high_spread = 0.05;

  // For a case whose ratios depend on the clock, which takes this long to settle under the power limit.
  double settling_time = 0.4;
  double settled_time = 0.6;  // of sampling, at least

  // Sustained timing. Its parts are long enough to hide the pauses between them.
  double lead_in = 0.5;
  double sustained_time = 1;
  double part_time = 0.025;
  int most_calls_in_a_part = 1000;
};

class Sampler {
 public:
  explicit Sampler(const SamplingRules& rules = {}, Telemetry* telemetry = nullptr)
      : rules_(rules), telemetry_(telemetry) {}

  // Whether the next cases' ratios depend on the clock.
  void set_settling(bool settles) { settles_ = settles; }

  // One for each variant, all from the same rounds.
  std::vector<workloads::Timing> measure(Stopwatch& stopwatch);
  // One for each variant, which runs alone for long enough to meet the power limit.
  std::vector<workloads::Timing> sustain(Stopwatch& stopwatch);
  // The variants from fastest to slowest, by a few rounds.
  std::vector<std::size_t> rank(Stopwatch& stopwatch);

 private:
  using Samples = std::vector<std::vector<double>>;  // by variant

  std::vector<int> size_samples(Stopwatch& stopwatch, double sample_time, int most_calls);
  workloads::Timing timing_of(const std::vector<double>& times) const;
  void add_rounds(Stopwatch& stopwatch, Samples& samples);
  void warm_up(Stopwatch& stopwatch, bool after_idle);
  std::vector<workloads::Timing> take_samples(Stopwatch& stopwatch);

  SamplingRules rules_;
  Telemetry* telemetry_;
  std::mt19937 random_{1};
  std::optional<double> last_busy_;
  double round_time_ = 0;
  bool settles_ = false;
};

// Samples one variant alone for that long, and at least once. Returns each sample's microseconds a call.
std::vector<double> keep_busy(Stopwatch& stopwatch, std::size_t variant, double seconds);

}  // namespace ridgeline::harness
