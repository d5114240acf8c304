#include "harness/sampler.h"
#include "report/statistics.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <utility>

namespace ridgeline::harness {
namespace {

using workloads::Timing;

// A device whose clock moves only as it works. Each variant's time is multiplied by the slowness of the moment.
class FakeStopwatch : public Stopwatch {
 public:
  using Slowness = std::function<double(double seconds)>;

  explicit FakeStopwatch(
      std::vector<double> call_us, Slowness slowness = [](double) { return 1.0; })
      : call_us_(std::move(call_us)), calls_(call_us_.size()), slowness_(std::move(slowness)) {}

  std::size_t variant_count() const override { return call_us_.size(); }
  int set_calls(std::size_t variant, int calls) override { return calls_[variant] = calls; }
  double now() const override { return seconds; }

  std::vector<double> sample(std::span<const std::size_t> variants) override {
    std::vector<double> times;
    for (const std::size_t variant : variants) {
      times.push_back(call_us_[variant] * slowness_(seconds));
      seconds += times.back() * calls_[variant] * 1e-6;
      order.push_back(variant);
    }
    return times;
  }

  double seconds = 0;
  std::vector<std::size_t> order;

 private:
  std::vector<double> call_us_;
  std::vector<int> calls_;
  Slowness slowness_;
};

// Makes every other sample half as slow again.
double jitter(int& count) { return count++ % 2 == 0 ? 1 : 1.5; }

TEST(Quantile, Interpolates) {
  EXPECT_EQ(report::quantile({7}, 0.25), 7);
  EXPECT_EQ(report::quantile({4, 1, 3, 2}, 0.5), 2.5);
  EXPECT_EQ(report::quantile({5, 1, 3, 2, 4}, 0.75), 4);
}

TEST(Sampler, PutsThirtyCallsInASampleAndFewerWhenTheyAreLong) {
  FakeStopwatch stopwatch({2, 190, 5000});
  const std::vector<Timing> timings = Sampler().measure(stopwatch);
  EXPECT_THAT(timings, testing::ElementsAre(testing::FieldsAre(2, 0, testing::Ge(9), 30, false, testing::_),
                                            testing::FieldsAre(190, 0, timings[0].samples, 5, false, testing::_),
                                            testing::FieldsAre(5000, 0, timings[0].samples, 1, false, testing::_)));
}

TEST(Sampler, InterleavesEveryRoundInAShuffledOrder) {
  FakeStopwatch stopwatch({50, 50, 50});
  const int rounds = Sampler().measure(stopwatch).front().samples;
  std::array<int, 3> times_first{};
  for (int round = 1; round <= rounds; ++round) {
    const std::vector<std::size_t> order(stopwatch.order.end() - (3 * round), stopwatch.order.end() - (3 * round) + 3);
    EXPECT_THAT(order, testing::UnorderedElementsAre(0, 1, 2));
    ++times_first.at(order.front());
  }
  EXPECT_THAT(times_first, testing::Each(testing::Gt(rounds / 6)));
}

TEST(Sampler, OutwaitsALowClockThatLooksLevel) {
  FakeStopwatch stopwatch({8790}, [](double seconds) { return seconds < 0.15 ? 1.28 : 1; });
  EXPECT_EQ(Sampler().measure(stopwatch).front().median_us, 8790);
}

TEST(Sampler, WarmsUpUntilTheRateLevelsOff) {
  FakeStopwatch stopwatch({100}, [](double seconds) { return std::max(1.0, 4 - (5 * seconds)); });
  EXPECT_EQ(Sampler().measure(stopwatch).front().median_us, 100);
}

TEST(Sampler, WarmsUpAtLengthOnlyAfterAnIdleSpell) {
  FakeStopwatch stopwatch({100});
  Sampler sampler;
  const auto time_taken = [&] {
    const double start = stopwatch.seconds;
    sampler.measure(stopwatch);
    return stopwatch.seconds - start;
  };
  EXPECT_GT(time_taken(), 0.25);
  EXPECT_LT(time_taken(), 0.15);
  stopwatch.seconds += 5;
  EXPECT_GT(time_taken(), 0.25);
}

TEST(Sampler, KeepsARatioWhileTheClockDrifts) {
  FakeStopwatch stopwatch({200, 220}, [](double seconds) { return 1 + (0.05 * std::sin(seconds * 130)); });
  const std::vector<Timing> timings = Sampler().measure(stopwatch);
  EXPECT_NEAR(timings[1].median_us / timings[0].median_us, 1.1, 0.01);
}

TEST(Sampler, MeasuresAgainAfterADisturbance) {
  int count = 0;
  FakeStopwatch stopwatch({100}, [&](double seconds) { return seconds < 0.07 ? jitter(count) : 1; });
  const Timing timing = Sampler({.longest_warm_up_after_idle = 0}).measure(stopwatch).front();
  EXPECT_EQ(timing.median_us, 100);
  EXPECT_FALSE(timing.noisy);
}

TEST(Sampler, KeepsAndFlagsATimeThatStaysNoisy) {
  int count = 0;
  FakeStopwatch stopwatch({100}, [&](double) { return jitter(count); });
  const Timing timing = Sampler().measure(stopwatch).front();
  EXPECT_NEAR(timing.median_us, 125, 25);
  EXPECT_GT(timing.spread, 0.3);
  EXPECT_TRUE(timing.noisy);
}

TEST(Sampler, TakesFewSamplesOfAVeryLongCall) {
  FakeStopwatch stopwatch({10e6});
  EXPECT_EQ(Sampler().measure(stopwatch).front().samples, 3);
  EXPECT_LE(stopwatch.order.size(), 5U);
}

TEST(Sampler, SustainsEachVariantAloneAndLeavesOutItsFirstHalfSecond) {
  // The card slows down a quarter of a second after each change of variant.
  FakeStopwatch stopwatch({100, 300},
                          [](double seconds) { return seconds < 0.4 || std::abs(seconds - 1.7) < 0.1 ? 1 : 2; });
  const std::vector<Timing> timings = Sampler().sustain(stopwatch);
  EXPECT_EQ(timings[0].median_us, 200);
  EXPECT_EQ(timings[1].median_us, 600);
  EXPECT_NEAR(timings[0].calls_per_sample * timings[0].samples * 200e-6, 1, 0.06);
  EXPECT_TRUE(std::ranges::is_sorted(std::span(stopwatch.order).subspan(6)));
}

TEST(Sampler, CanOutwaitAClockThatFallsLate) {
  FakeStopwatch stopwatch({20}, [](double seconds) { return seconds < 0.35 ? 1 : 1.25; });
  Sampler sampler;
  EXPECT_EQ(sampler.measure(stopwatch).front().median_us, 20);
  stopwatch.seconds = 0;
  sampler.set_settling(true);
  EXPECT_EQ(sampler.measure(stopwatch).front().median_us, 25);
}

TEST(Sampler, RanksVariantsAndSoonDropsTheHopeless) {
  FakeStopwatch stopwatch({110, 9000, 100, 105});
  EXPECT_THAT(Sampler().rank(stopwatch), testing::ElementsAre(2, 3, 0, 1));
  EXPECT_LT(std::ranges::count(stopwatch.order, 1), std::ranges::count(stopwatch.order, 0));
}

}  // namespace
}  // namespace ridgeline::harness
