#include "harness/telemetry/telemetry.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "probe/fake_nvml.h"
#include "ridgeline/error.h"
#include "support/gpu.h"

namespace ridgeline::harness {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Pair;

class TelemetryTest : public testing::Test {
 protected:
  Telemetry open() { return Telemetry(card, fake.library(), {}); }

  nvml::Fake fake;
  probe::Card card{.index = 0, .pci_bus_id = "0000:81:00.0"};
  nvml::Card& state = fake.cards[card.pci_bus_id];
};

TEST_F(TelemetryTest, ReadsTheCardAtCudasAddressWhateverItsNumber) {
  fake.cards["0000:01:00.0"].sm_mhz = 210;
  EXPECT_EQ(open().read().sm_mhz, 1600);
}

TEST_F(TelemetryTest, FallsBackFromInstantPowerToTheAverage) {
  EXPECT_EQ(open().read(Power::instant).power_w, 330);
  fake.missing = {"nvmlDeviceGetFieldValues"};
  EXPECT_EQ(open().read(Power::instant).power_w, 299);
}

TEST_F(TelemetryTest, LeavesOnlyWhatFailsUnknownAndSaysWhy) {
  fake.missing = {"nvmlDeviceGetClockInfo"};
  Telemetry telemetry = open();
  const Reading reading = telemetry.read();
  EXPECT_EQ(reading.sm_mhz, std::nullopt);
  EXPECT_EQ(reading.throttle, 0x4);
  telemetry.describe(card);
  EXPECT_EQ(card.power_limit_w, 300);
  EXPECT_THAT(card.unknown, Contains(Pair("clock", "NVML error 13")));
  EXPECT_FALSE(card.unknown.contains("throttling"));
  EXPECT_EQ(card.lost, "");
}

TEST_F(TelemetryTest, WorksWithoutTheLibraryOrADriver) {
  Telemetry absent(card, [](const char*) -> void* { throw Unsupported("it was not found"); });
  EXPECT_EQ(absent.read().power_w, std::nullopt);
  EXPECT_EQ(absent.load_before(), report::OtherLoad{});
  absent.describe(card);
  EXPECT_THAT(card.unknown, ElementsAre(Pair("telemetry", "it was not found")));

  fake.init_status = NVML_ERROR_LIB_RM_VERSION_MISMATCH;
  open().describe(card);
  EXPECT_THAT(card.unknown, ElementsAre(Pair("telemetry", "NVML error 18")));
}

TEST_F(TelemetryTest, TellsALostCardFromAFailingLibrary) {
  Telemetry telemetry = open();
  state.status = NVML_ERROR_UNKNOWN;
  EXPECT_EQ(telemetry.read().power_w, std::nullopt);
  telemetry.describe(card);
  EXPECT_EQ(card.lost, "");
  state.status = NVML_ERROR_GPU_IS_LOST;
  telemetry.describe(card);
  EXPECT_EQ(card.lost, "NVML error 15");
}

TEST_F(TelemetryTest, DoesNotTakeItsOwnWorkForOtherLoad) {
  state.busy_percents = {100, 100, 100, 100, 100, 100, 100, 100, 100, 100, 40, 0};
  state.processes = 1;
  EXPECT_EQ(open().load_after(), (report::OtherLoad{.busy_percent = 0, .processes = 0}));
}

TEST_F(TelemetryTest, ReportsLoadThatStays) {
  state.busy_percents = {100, 35};
  state.processes = 1;
  EXPECT_EQ(open().load_before(), (report::OtherLoad{.busy_percent = 35, .processes = 1}));
}

using GpuTelemetry = GpuTest;

TEST_F(GpuTelemetry, GivesPlausibleReadingsOrAReason) {
  probe::Card card = identify_card(0);
  EXPECT_THAT(card.uuid, testing::MatchesRegex("GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"));
  Telemetry telemetry(card);
  const Reading reading = telemetry.read();
  telemetry.describe(card);
  if (!reading.sm_mhz || !reading.power_w) GTEST_SKIP() << card.unknown.begin()->second;
  EXPECT_LE(reading.sm_mhz, card.top_sm_mhz);
  EXPECT_GT(reading.power_w, 1);
  EXPECT_LT(reading.power_w, 3000);
}

}  // namespace
}  // namespace ridgeline::harness
