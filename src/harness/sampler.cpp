#include "harness/sampler.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <utility>

#include "harness/telemetry/watch.h"
#include "report/statistics.h"

namespace ridgeline::harness {
namespace {

using report::quantile;
using workloads::Timing;

int count_within(double time, double time_of_one, int most) {
  return static_cast<int>(std::clamp<double>(time / std::max(time_of_one, 1e-9), 1, most));
}

double worst_spread(const std::vector<Timing>& timings) {
  return std::ranges::max(timings, {}, &Timing::spread).spread;
}

}  // namespace

double Stopwatch::now() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::vector<double> keep_busy(Stopwatch& stopwatch, std::size_t variant, double seconds) {
  std::vector<double> times;
  const double end = stopwatch.now() + seconds;
  do {
    times.push_back(stopwatch.sample({&variant, 1}).front());
  } while (stopwatch.now() < end);
  return times;
}

// Several rounds at once where they are short, since the device idles between one request and the next.
void Sampler::add_rounds(Stopwatch& stopwatch, Samples& samples) {
  constexpr int kMostRounds = 10;
  const int rounds = count_within(rules_.window_time, round_time_, kMostRounds);
  std::vector<std::size_t> order(samples.size() * static_cast<std::size_t>(rounds));
  for (auto round = order.begin(); round != order.end(); round += std::ssize(samples)) {
    std::iota(round, round + std::ssize(samples), 0);
    std::shuffle(round, round + std::ssize(samples), random_);
  }
  const double start = stopwatch.now();
  const std::vector<double> times = stopwatch.sample(order);
  round_time_ = (stopwatch.now() - start) / rounds;
  for (std::size_t i = 0; i < order.size(); ++i) samples[order[i]].push_back(times[i]);
}

void Sampler::warm_up(Stopwatch& stopwatch, bool after_idle) {
  constexpr std::size_t kLevelWindows = 3;
  const double start = stopwatch.now();
  const double settling = settles_ ? rules_.settling_time : 0;
  const double shortest = std::max(settling, after_idle ? rules_.shortest_warm_up_after_idle : 0);
  const double longest = std::max(settling, after_idle ? rules_.longest_warm_up_after_idle : rules_.longest_warm_up);
  std::vector<double> windows;
  while (stopwatch.now() - start < longest) {
    Samples samples(stopwatch.variant_count());
    const double window_end = stopwatch.now() + rules_.window_time;
    do {
      add_rounds(stopwatch, samples);
    } while (stopwatch.now() + (rules_.window_time / 2) < window_end);

    windows.push_back(0);
    for (const std::vector<double>& times : samples) windows.back() += quantile(times, 0.5);
    if (windows.size() < kLevelWindows || stopwatch.now() - start < shortest) continue;
    const auto [lowest, highest] = std::ranges::minmax(std::span(windows).last(kLevelWindows));
    if (highest <= lowest * (1 + rules_.level_within)) return;
  }
}

std::vector<Timing> Sampler::take_samples(Stopwatch& stopwatch) {
  constexpr int kFewestOfAll = 3;
  Samples samples(stopwatch.variant_count());
  const double start = stopwatch.now();
  const auto enough = [&] {
    const auto rounds = std::ssize(samples.front());
    const double elapsed = stopwatch.now() - start;
    if (rounds < rules_.fewest_rounds) return rounds >= kFewestOfAll && elapsed >= rules_.patience;
    if (settles_ && elapsed < rules_.settled_time) return false;
    return rounds >= rules_.most_rounds || elapsed >= rules_.time_per_variant * static_cast<double>(samples.size());
  };
  Watch watch(telemetry_, Power::instant);
  while (!enough()) add_rounds(stopwatch, samples);
  const workloads::CardState card = watch.finish(/*fewest=*/2);  // there may be only a few readings

  std::vector<Timing> timings;
  for (const std::vector<double>& times : samples) timings.emplace_back(timing_of(times)).card = card;
  return timings;
}

Timing Sampler::timing_of(const std::vector<double>& times) const {
  const double median = quantile(times, 0.5);
  const double spread = median > 0 ? (quantile(times, 0.75) - quantile(times, 0.25)) / median : 0;
  return {.median_us = median,
          .spread = spread,
          .samples = static_cast<int>(times.size()),
          .noisy = spread > rules_.high_spread};
}

// Returns each variant's calls in a sample.
std::vector<int> Sampler::size_samples(Stopwatch& stopwatch, double sample_time, int most_calls) {
  std::vector<int> calls;
  round_time_ = 0;
  for (std::size_t variant = 0; variant < stopwatch.variant_count(); ++variant) {
    stopwatch.set_calls(variant, 1);
    // One disturbed estimate would leave a variant with short samples, whose fixed costs weigh more.
    double call_time = stopwatch.sample({&variant, 1}).front() * 1e-6;
    if (call_time < rules_.window_time) {
      call_time = std::ranges::min(stopwatch.sample(std::vector(2, variant))) * 1e-6;
    }
    calls.push_back(stopwatch.set_calls(variant, count_within(sample_time, call_time, most_calls)));
    round_time_ += calls.back() * call_time;
  }
  return calls;
}

std::vector<std::size_t> Sampler::rank(Stopwatch& stopwatch) {
  constexpr int kFewestRounds = 5;
  size_samples(stopwatch, rules_.sample_time, rules_.most_calls);
  std::vector<std::size_t> order(stopwatch.variant_count());
  std::iota(order.begin(), order.end(), 0);
  std::span<std::size_t> hopeful(order);
  const auto race = [&](double seconds) {
    Samples samples(order.size());
    const auto median = [&](std::size_t variant) { return quantile(samples[variant], 0.5); };
    const double end = stopwatch.now() + seconds;
    for (int round = 0; round < kFewestRounds || stopwatch.now() < end; ++round) {
      std::ranges::shuffle(hopeful, random_);
      const std::vector<double> times = stopwatch.sample(hopeful);
      for (std::size_t i = 0; i < times.size(); ++i) samples[hopeful[i]].push_back(times[i]);
      std::ranges::sort(hopeful, {}, median);
      const double limit = (round < 2 ? 2 : 1.25) * median(hopeful.front());  // one sample may be disturbed
      hopeful = hopeful.first(std::ranges::count_if(hopeful, [&](std::size_t one) { return median(one) <= limit; }));
    }
  };
  if (settles_) race(rules_.settling_time);
  race(settles_ ? rules_.settled_time / 2 : 0);
  return order;
}

std::vector<Timing> Sampler::sustain(Stopwatch& stopwatch) {
  const std::vector<int> calls = size_samples(stopwatch, rules_.part_time, rules_.most_calls_in_a_part);
  std::vector<Timing> timings;
  for (std::size_t variant = 0; variant < calls.size(); ++variant) {
    keep_busy(stopwatch, variant, rules_.lead_in);
    Watch watch(telemetry_, Power::instant);
    const std::vector<double> parts = keep_busy(stopwatch, variant, rules_.sustained_time);
    Timing& timing = timings.emplace_back(timing_of(parts));
    timing.card = watch.finish();
    timing.median_us = std::reduce(parts.begin(), parts.end()) / timing.samples;
    timing.calls_per_sample = calls[variant] * std::exchange(timing.samples, 1);
  }
  return timings;
}

std::vector<Timing> Sampler::measure(Stopwatch& stopwatch) {
  if (stopwatch.variant_count() == 0) return {};
  const bool after_idle = !last_busy_ || stopwatch.now() - *last_busy_ > rules_.idle_after;
  const std::vector<int> calls = size_samples(stopwatch, rules_.sample_time, rules_.most_calls);
  warm_up(stopwatch, after_idle);

  std::vector<Timing> timings = take_samples(stopwatch);
  if (worst_spread(timings) > rules_.high_spread) {
    // All variants are kept from one attempt or the other, so that their ratios hold.
    const std::vector<Timing> again = take_samples(stopwatch);
    if (worst_spread(again) < worst_spread(timings)) timings = again;
  }
  for (std::size_t i = 0; i < timings.size(); ++i) timings[i].calls_per_sample = calls[i];
  last_busy_ = stopwatch.now();
  return timings;
}

}  // namespace ridgeline::harness
