#include "probe/measure/sustain.h"

#include <algorithm>
#include <cmath>

#include "harness/telemetry/watch.h"

namespace ridgeline::probe {
namespace {

double sample_seconds(harness::Stopwatch& stopwatch, std::size_t contender) {
  return stopwatch.sample({&contender, 1}).front() / 1e6;
}

}  // namespace

double work_of(const Task& task) {
  const auto size = static_cast<double>(task.size);
  if (is_matmul(task.test)) return 2 * size * size * size / 1e12;
  return (task.test == Test::dram ? 2 : 1) * size / 1e9;  // DRAM is both read and written
}

std::vector<double> rough_times(Exercise& exercise) {
  harness::Stopwatch& stopwatch = exercise.stopwatch();
  std::vector<double> times;
  for (std::size_t i = 0; i < stopwatch.variant_count(); ++i) {
    stopwatch.set_calls(i, 1);
    times.push_back(std::min(sample_seconds(stopwatch, i), sample_seconds(stopwatch, i)));
  }
  return times;
}

Sustainer::Sustainer(Exercise& exercise, const Task& task, double warm_up_seconds,
                     const std::vector<std::string>& excused)
    : exercise_(exercise), task_(task) {
  constexpr double kSampleSeconds = 0.025;  // long enough to hide the pause between samples
  harness::Stopwatch& stopwatch = exercise.stopwatch();
  const std::vector<Contender> contenders = exercise.contenders();
  std::vector<std::size_t> entrants;
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    if (std::ranges::count(excused, contenders[i].implementation) == 0) entrants.push_back(i);
  }
  if (entrants.empty()) entrants.push_back(0);

  calls_per_sample_.resize(contenders.size());
  for (const std::size_t i : entrants) {
    stopwatch.set_calls(i, 1);
    const double calls = std::clamp(std::ceil(kSampleSeconds / sample_seconds(stopwatch, i)), 1.0, 1000.0);
    calls_per_sample_[i] = stopwatch.set_calls(i, static_cast<int>(calls));
  }

  // After a turn that does not count, they go there and back, so that a falling clock favours none. Turns are long
  // enough for the power limit to act, which decides between kernels as much as their speed at one clock.
  std::vector<std::size_t> turns = entrants;
  turns.insert(turns.end(), entrants.rbegin(), entrants.rend());
  const double turn_seconds = warm_up_seconds / static_cast<double>(turns.size() + 1);
  Tally cold;
  keep_busy(entrants.back(), turn_seconds, cold);
  std::vector<Tally> tallies(contenders.size());
  for (const std::size_t i : turns) keep_busy(i, turn_seconds, tallies[i]);
  winner_ = std::ranges::min(entrants, {}, [&](std::size_t i) { return tallies[i].seconds_per_call(); });
}

void Sustainer::keep_busy(std::size_t contender, double seconds, Tally& tally) {
  for (const double microseconds : harness::keep_busy(exercise_.stopwatch(), contender, seconds)) {
    const double call = microseconds / 1e6;
    tally.calls += calls_per_sample_[contender];
    tally.seconds += calls_per_sample_[contender] * call;
    tally.quickest_call = std::min(tally.quickest_call, call);
  }
}

Measurement Sustainer::run(double seconds, harness::Telemetry& telemetry) {
  exercise_.poison();
  Tally tally;
  // In a shorter run, most averages would still hold idle time from before the warm-up.
  constexpr double kLongEnoughToAverage = 1.5;
  harness::Watch watch(&telemetry,
                       seconds >= kLongEnoughToAverage ? harness::Power::averaged : harness::Power::instant);
  keep_busy(winner_, seconds, tally);
  const workloads::CardState card = watch.finish();
  const workloads::Verdict verdict = exercise_.check();

  const Contender winner = exercise_.contenders()[winner_];
  Measurement measurement{.test = task_.test,
                          .size = task_.size,
                          .implementation = winner.implementation,
                          .detail = winner.detail,
                          .caveat = winner.caveat,
                          .seconds = tally.seconds,
                          .sm_mhz = card.sm_mhz,
                          .power_w = card.power_w,
                          .temperature_c = card.temperature_c,
                          .throttle = card.throttle};
  if (is_matmul(task_.test) && std::isfinite(verdict.error)) measurement.error = verdict.error;
  if (verdict.ok()) {
    // A link shares the host's memory and switches with other tenants, whose traffic can only slow it.
    measurement.rate = work_of(task_) / (is_link(task_.test) ? tally.quickest_call : tally.seconds_per_call());
  } else {
    measurement.status = Status::wrong;
    measurement.reason = "with " + winner.implementation + ", " + verdict.fault;
  }
  return measurement;
}

}  // namespace ridgeline::probe
