#include "probe/measure/prober.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "probe/fake_hardware.h"
#include "probe/fake_nvml.h"
#include "probe/record/verdict.h"
#include "ridgeline/error.h"
#include "support/gpu.h"

namespace ridgeline::probe {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using Kind = probe::Test;  // a fixture has GoogleTest's class of that name in scope

class ProberTest : public testing::Test {
 protected:
  Record run(const Durations& durations = {}) {
    FakeHardware hardware(card);
    Record record{.card = card.identity, .reference = healthy_reference_of(card.identity.name)};
    harness::Telemetry telemetry(record.card, nvml.library(), {});
    probe_card(record, hardware, telemetry, durations, [](const Record&, const std::string&) {});
    return record;
  }

  static std::vector<std::int64_t> sizes_of(const Record& record, Kind test) {
    std::vector<std::int64_t> sizes;
    for (const Measurement& one : record.measurements) {
      if (one.test == test && one.rate) sizes.push_back(one.size);
    }
    return sizes;
  }

  FakeCard card;
  harness::nvml::Fake nvml;
  harness::nvml::Card& state = nvml.cards[""];
};

TEST_F(ProberTest, PassesAHealthyCardAndSaysWhatItLacks) {
  Record record = run();
  EXPECT_EQ(judge(record).outcome, Outcome::pass) << judge(record).reasons.front();
  const Measurement& bf16 = measurement_of(record, Kind::bf16);
  EXPECT_NEAR(*bf16.rate, 122.04, 1e-6);
  EXPECT_NEAR(*bf16.seconds, 1.5, 0.03);
  EXPECT_EQ(bf16.sm_mhz, 1600);
  EXPECT_EQ(bf16.power_w, 299);
  EXPECT_EQ(measurement_of(record, Kind::fp8).status, Status::absent);
  EXPECT_EQ(measurement_of(record, Kind::fp8).reason, "it needs compute capability 8.9");
}

TEST(Work, CountsAMultiplyAddAsTwoAndDramBothWays) {
  EXPECT_DOUBLE_EQ(work_of({Kind::bf16, 10000}), 2);
  EXPECT_DOUBLE_EQ(work_of({Kind::dram, 1'000'000'000}), 2);
  EXPECT_DOUBLE_EQ(work_of({Kind::host_to_device, 1'000'000'000}), 1);
}

TEST_F(ProberTest, SustainsTheFasterImplementation) {
  EXPECT_EQ(run().best(Kind::fp16)->implementation, "cublaslt");
  card.own_speed = 1.02;
  const Record record = run();
  EXPECT_EQ(record.best(Kind::fp16)->implementation, "ridgeline");
  EXPECT_NEAR(*record.best(Kind::fp16)->rate, 1.02 * 118.11, 1e-6);
}

TEST_F(ProberTest, KeepsASlowKernelOutOfTheFullSizeTrial) {
  card.own_speed = 0.05;
  run();
  EXPECT_GT((card.worked[{2048, 1}]), 0);
  EXPECT_EQ((card.worked[{8192, 1}]), 0);
}

TEST_F(ProberTest, ChoosesSizesBySpeed) {
  const Record record = run();
  EXPECT_THAT(sizes_of(record, Kind::bf16), ElementsAre(8192, 16384));
  EXPECT_THAT(sizes_of(record, Kind::fp32), ElementsAre(8192));
  EXPECT_THAT(sizes_of(record, Kind::fp64), ElementsAre(4096));
  EXPECT_THAT(sizes_of(record, Kind::dram), ElementsAre(1 << 30));
}

TEST_F(ProberTest, ShrinksToTheFreeMemoryAndDoesNotCallThatSlow) {
  card.on_prepare = [](const Task& task) {
    if (is_matmul(task.test) && task.size > 2048) throw OutOfMemory("no room");
  };
  card.speed = [](const Task& task, double) { return is_matmul(task.test) ? 0.7 : 1; };
  const Record record = run();
  EXPECT_THAT(sizes_of(record, Kind::bf16), ElementsAre(2048));
  EXPECT_EQ(judge(record).outcome, Outcome::not_measured);
  EXPECT_THAT(judge(record).reasons, Contains(HasSubstr("too little memory was free")));
}

TEST_F(ProberTest, NeverPassesWhenAllocationsFail) {
  card.on_prepare = [](const Task& task) {
    if (task.test != Kind::bf16) throw OutOfMemory("no room");
  };
  const Verdict verdict = judge(run());
  EXPECT_EQ(verdict.outcome, Outcome::not_measured);
  EXPECT_THAT(verdict.reasons, ElementsAre(HasSubstr("skipped: no room (fp64, fp32,")));
}

TEST_F(ProberTest, NeverPassesWhenTheCardCannotBeOpened) {
  card.on_open = [] { throw DeviceError("the card is in exclusive use"); };
  const Verdict verdict = judge(run());
  EXPECT_EQ(verdict.outcome, Outcome::not_measured);
  EXPECT_THAT(verdict.reasons, ElementsAre("stopped: the card is in exclusive use"));
}

TEST_F(ProberTest, GetsAResultEvenIfOneCallOutlastsTheTest) {
  card.speed = [](const Task&, double) { return 0.001; };
  const Record record = run({.seconds = 0.1});
  EXPECT_NEAR(*record.best(Kind::fp64)->rate, 0.0005, 1e-9);
  EXPECT_EQ(judge(record).outcome, Outcome::bad);
}

TEST_F(ProberTest, LeavesTheWarmUpOutOfEvenAShortTest) {
  card.speed = [](const Task&, double seconds) { return seconds < 0.15 ? 8.79 / 11.23 : 1; };
  Record record = run({.seconds = 0.1});
  EXPECT_NEAR(*measurement_of(record, Kind::bf16).rate, 122.04, 1e-6);
  EXPECT_EQ(measurement_of(record, Kind::bf16).power_w, 330);  // the instant reading
}

TEST_F(ProberTest, CountsSpellsOfSlownessAgainstTheCardButNotItsLinks) {
  Record steady = run();
  card.speed = [](const Task&, double seconds) { return static_cast<int>(seconds * 5) % 2 == 0 ? 0.5 : 1; };
  Record disturbed = run();
  const auto ratio = [&](Kind kind) {
    return *measurement_of(disturbed, kind).rate / *measurement_of(steady, kind).rate;
  };
  EXPECT_NEAR(ratio(Kind::host_to_device), 1, 1e-6);
  EXPECT_LT(ratio(Kind::dram), 0.9);
}

TEST_F(ProberTest, KeepsAndLabelsTheRatesOfACardThatIsAlwaysThrottled) {
  state.throttle = 0x4 | 0x40;
  const Record record = run();
  EXPECT_THAT(record.best(Kind::bf16)->throttle, ElementsAre("power_cap", "hardware_thermal"));
  EXPECT_THAT(judge(record).reasons, ElementsAre(HasSubstr("throttled: hardware_thermal")));
}

TEST_F(ProberTest, FindsAResultThatIsWrongOnlyWhenHot) {
  card.is_wrong = [](const Task& task, double seconds) { return task.test == Kind::tf32 && seconds > 1.8; };
  const Record record = run();
  EXPECT_EQ(record.best(Kind::tf32), nullptr);
  EXPECT_THAT(judge(record).reasons, ElementsAre("wrong: tf32: with cublaslt, row 3 is off"));
}

TEST_F(ProberTest, StopsAtAFaultAndKeepsWhatItHas) {
  card.on_prepare = [](const Task& task) {
    if (task.test == Kind::fp16) throw DeviceError("an uncorrectable ECC error");
  };
  const Record record = run({.soak_seconds = 60});
  EXPECT_NE(record.best(Kind::tf32), nullptr);
  EXPECT_EQ(record.measurements.back().status, Status::failed);
  EXPECT_TRUE(record.soak.empty());
  EXPECT_EQ(judge(record).outcome, Outcome::bad);
}

TEST_F(ProberTest, ASoakFindsDecayAndLateWrongResults) {
  const Durations ten_minutes{.soak_seconds = 600};
  const Record steady = run(ten_minutes);
  EXPECT_EQ(steady.soak.size(), 60);
  EXPECT_EQ(judge(steady).outcome, Outcome::pass);

  card.speed = [](const Task&, double seconds) { return seconds < 300 ? 1 : 0.8; };
  EXPECT_THAT(judge(run(ten_minutes)).reasons, ElementsAre("decay: the soak ended at 80% of its first rate"));

  card.is_wrong = [](const Task&, double seconds) { return seconds > 100; };
  EXPECT_THAT(judge(run(ten_minutes)).reasons, ElementsAre(HasSubstr("wrong: bf16 in the soak")));
}

using GpuExercises = GpuTest;

TEST_F(GpuExercises, PassTheirChecksOnlyOnceTheyHaveRun) {
  const std::unique_ptr<Hardware> hardware = cuda_hardware(0);
  hardware->open();
  for (const TestInfo& info : kTests) {
    if (info.least_capability > hardware->identify().compute_capability) continue;
    if (info.test == Kind::card_to_card && cuda_device_count() < 2) continue;
    SCOPED_TRACE(info.name);
    std::unique_ptr<Exercise> exercise;
    try {
      exercise = hardware->prepare({info.test, is_matmul(info.test) ? 512 : 1 << 20, 1});
    } catch (const Unsupported& refusal) {
      EXPECT_EQ(hardware->cublaslt_version(), "") << refusal.what();
      continue;
    }
    rough_times(*exercise);
    EXPECT_EQ(exercise->check().fault, "");
    exercise->poison();
    EXPECT_NE(exercise->check().fault, "");
  }
}

}  // namespace
}  // namespace ridgeline::probe
