#include "harness/soak.h"

#include <gmock/gmock.h>

#include <array>
#include <atomic>
#include <future>
#include <iostream>
#include <latch>
#include <sstream>
#include <thread>

#include "cli/commands.h"
#include "harness/doubling.h"
#include "support/every_kernel.h"

namespace ridgeline::cli {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using workloads::double_elements;
using workloads::Doubling;

workloads::Catalog catalog_of(const Doubling::Op& op) {
  const auto make = [op] { return std::make_unique<Doubling>(Dims{2, 3}, workloads::Layout{}, op); };
  return {
      .tables = {},
      .drawn_cases = {{"double", [make](const workloads::Random&, bool) { return workloads::EdgeCase{"toy", make}; }}}};
}

// Of a single round.
std::pair<Exit, std::string> soak(const workloads::Catalog& catalog, std::uint64_t seed, int streams) {
  std::ostringstream out;
  Console console(out, out);
  const Exit exit = run_soak({{}, {"cpu"}, "0", "1m", seed, streams}, catalog, console);
  return {exit, out.str()};
}

TEST(Soak, NamesTheSeedOfAWrongResult) {
  EXPECT_THAT(soak(catalog_of(double_elements), 7, 3), testing::Pair(Exit::fine, ContainsRegex("double +3 +0")));
  EXPECT_THAT(soak(catalog_of([](const Context&, const TensorView&, const TensorView&) {}), 7, 3),
              testing::Pair(Exit::check_failed, AllOf(HasSubstr("--seed 7: toy"), ContainsRegex("double +3 +3"))));
}

TEST(Soak, FindsWhatGoesWrongOnlyBesideOtherStreams) {
  std::atomic<int> calls = 0;
  const auto right_twice = [&](const Context& context, const TensorView& out, const TensorView& x) {
    if (++calls <= 2) double_elements(context, out, x);
  };
  EXPECT_THAT(soak(catalog_of(right_twice), 1, 2), testing::Pair(Exit::check_failed, HasSubstr("right alone, but")));
}

TEST(SoakDeathTest, EndsAHang) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto hang = [](const Context&, const TensorView&, const TensorView&) {
    std::promise<void> never;
    never.get_future().wait();
  };
  Console console(std::cerr, std::cerr);
  EXPECT_EXIT(run_soak({{}, {"cpu"}, "0", "0.05", 9, 1}, catalog_of(hang), console), testing::ExitedWithCode(1),
              "a hang in the round of --seed 9:\n  toy");
}

TEST(Soak, ASeedAlwaysDrawsTheSameProblems) {
  for (const workloads::DrawnCases& source : workloads::standard_catalog().drawn_cases) {
    const auto label = [&](std::uint64_t seed) { return source.draw(workloads::Random::seeded(seed), true).label; };
    EXPECT_EQ(label(1), label(1));
    EXPECT_NE(label(1), label(2));
  }
}

TEST(MemoryWatch, TellsGrowthFromWarmingUpAndFromPeaks) {
  EXPECT_EQ(harness::growth_of(std::vector<std::int64_t>{1, 5, 9, 9, 9, 9, 9, 50}), 0);
  EXPECT_EQ(harness::growth_of(std::vector<std::int64_t>{1, 2, 3, 4, 5, 6, 7, 8}), 4);
  EXPECT_EQ(harness::growth_of(std::vector<std::int64_t>{1, 9}), 0);
}

TEST(MemoryWatch, SeesWhatTheHostHolds) {
  const std::int64_t before = harness::bytes_in_use(cpu_device());
  workloads::Buffer held(cpu_device(), 32 << 20);
  held.poison();
  EXPECT_GT(harness::bytes_in_use(cpu_device()) - before, 30 << 20);
}

TEST(MemoryWatch, LeavesOutWhatOtherThreadsFreed) {
  constexpr int kThreads = 4;
  const auto hold = [](std::int64_t bytes, std::latch& all_hold) {
    workloads::Buffer held(cpu_device(), bytes);
    held.poison();
    all_hold.arrive_and_wait();
  };
  std::latch alone(1);
  hold(24 << 20, alone);  // glibc then takes smaller blocks from each thread's heap, and keeps them there
  const std::int64_t before = harness::bytes_in_use(cpu_device());
  {
    std::latch together(kThreads);
    std::array<std::jthread, kThreads> threads;
    for (std::jthread& thread : threads) thread = std::jthread(hold, 16 << 20, std::ref(together));
  }
  EXPECT_LT(harness::bytes_in_use(cpu_device()) - before, 16 << 20);
}

using SoakOfEveryOp = OnEachDevice;

TEST_P(SoakOfEveryOp, FindsNothingWrong) {
  const auto random = workloads::Random::seeded(1);
  std::vector<workloads::EdgeCase> problems;
  for (const auto& source : workloads::standard_catalog().drawn_cases) problems.push_back(source.draw(random, false));
  harness::Soak soak(GetParam(), Backend::automatic, static_cast<int>(problems.size()));
  EXPECT_THAT(soak.check(problems), testing::Each(""));
}

RIDGELINE_ON_EACH_DEVICE(SoakOfEveryOp);

}  // namespace
}  // namespace ridgeline::cli
