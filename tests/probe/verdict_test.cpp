#include "probe/record/verdict.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>

#include "probe/record/text.h"
#include "probe/records.h"

namespace ridgeline::probe {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using enum probe::Test;
using Changes = std::vector<std::pair<std::string, std::function<void(Record&)>>>;

Verdict verdict_after(const std::function<void(Record&)>& change) {
  Record record = healthy_record();
  change(record);
  return judge(record);
}

TEST(Throttling, IsNotTheUsualPowerCapOrAnIdleCard) {
  const Card card{.top_sm_mhz = 1980, .power_limit_w = 700, .default_power_limit_w = 700};
  EXPECT_EQ(why_throttled(card, {1330, 698, 70, {"power_cap"}}), "");
  EXPECT_EQ(why_throttled(card, {345, 70, 30, {"idle"}}), "");
  EXPECT_EQ(why_throttled({}, {}), "");
  EXPECT_THAT(why_throttled(card, {345, 200}), HasSubstr("345 MHz, 17%"));
  EXPECT_THAT(why_throttled(card, {1700, 500, 90, {"software_thermal"}}), HasSubstr("software_thermal"));
  EXPECT_THAT(why_throttled({.power_limit_w = 400, .default_power_limit_w = 700}, {}), HasSubstr("400 W"));
}

TEST(Verdict, PassesAtThePowerCapAndWithoutFp8Hardware) {
  const Verdict verdict = judge(healthy_record());
  EXPECT_EQ(verdict.outcome, Outcome::pass);
  EXPECT_THAT(verdict.reasons, ElementsAre(HasSubstr("lowest rate is 100%")));
  EXPECT_EQ(judge(slowed(healthy_record(), 0.86)).outcome, Outcome::pass);
}

TEST(Verdict, FailsACardAtHalfItsClockThoughItRunsAtTheFullRateThere) {
  const Record healthy = healthy_record();
  const Record half = slowed(healthy, 0.5);
  EXPECT_EQ(percent_of_full_rate(half.card, *half.best(bf16)), percent_of_full_rate(healthy.card, *healthy.best(bf16)));
  EXPECT_EQ(judge(half).outcome, Outcome::bad);
  EXPECT_THAT(judge(half).reasons, ElementsAre(StartsWith("slow: fp64 50%, fp32 50%")));
}

TEST(Verdict, NamesEachFault) {
  const Changes faults{
      {"slow: dram 71%", [](Record& r) { measurement_of(r, dram).rate = 400; }},
      {"capped: the power limit is 200 W", [](Record& r) { r.card.power_limit_w = 200; }},
      {"shared", [](Record& r) { r.load_before.busy_percent = 30; }},
      {"shared", [](Record& r) { r.load_after.busy_percent = 30; }},
      {"shared", [](Record& r) { r.load_before.memory_bytes = 20'000'000'000; }},
      {"throttled: power_brake (fp16)",
       [](Record& r) { measurement_of(r, fp16).throttle.emplace_back("power_brake"); }},
      {"memory: 2 uncorrected", [](Record& r) { r.card.uncorrected_errors = 2; }},
      {"memory: a bad row could not", [](Record& r) { r.card.remapping_failed = true; }},
      {"memory: a bad row waits", [](Record& r) { r.card.remapping_pending = true; }},
      {"failed: GPU is lost", [](Record& r) { r.card.lost = "GPU is lost"; }},
      {"wrong: fp16: row 3", [](Record& r) { r.measurements.push_back({fp16, 16384, Status::wrong, "row 3"}); }},
      {"slow: fp16 ran at 29% of the full rate", [](Record& r) {
         r.reference.reset();
         measurement_of(r, fp16).rate = 40;
       }}};
  for (const auto& [reason, change] : faults) {
    const Verdict verdict = verdict_after(change);
    EXPECT_EQ(verdict.outcome, Outcome::bad) << reason;
    EXPECT_THAT(verdict.reasons.front(), StartsWith(reason));
  }
}

TEST(Verdict, NeverPassesWhatWasNotMeasured) {
  const Changes gaps{
      {"skipped: no library (tf32)",
       [](Record& r) { measurement_of(r, tf32) = {tf32, 0, Status::skipped, "no library"}; }},
      {"not run (device_to_host)", [](Record& r) { r.measurements.pop_back(); }},
      {"not run (fp64,", [](Record& r) { r = {}; }},
      {"stopped: interrupted", [](Record& r) { r.stopped = "interrupted"; }},
      {"no reference",
       [](Record& r) {
         r.card.name = "NVIDIA X9";
         r.reference.reset();
       }},
      {"no reference (tf32)",
       [](Record& r) {
         r.card.name = "NVIDIA X9";
         r.reference->rates.erase(tf32);
       }},
      {"skipped: no room (the soak)", [](Record& r) { r.soak = {{bf16, 0, Status::skipped, "no room"}}; }},
      {"no test gave a rate",
       [](Record& r) {
         for (Measurement& one : r.measurements) one = {one.test, 0, Status::absent};
       }},
      {"not judged: untuned (fp32)",
       [](Record& r) { measurement_of(r, fp32) = {.test = fp32, .caveat = "untuned", .rate = 2}; }}};
  for (const auto& [reason, change] : gaps) {
    const Verdict verdict = verdict_after(change);
    EXPECT_EQ(verdict.outcome, Outcome::not_measured) << reason;
    EXPECT_THAT(verdict.reasons, ElementsAre(StartsWith(reason)));
  }
}

TEST(Verdict, OnlyNotesWhatDoesNoHarm) {
  const Changes notes{{"another program has the card open", [](Record& r) { r.load_before.processes = 1; }},
                      {"the memory has 3 remapped rows", [](Record& r) { r.card.remapped_rows = 3; }},
                      {"the link is slower", [](Record& r) { r.reference->rates[host_to_device] = 55; }},
                      {"the card is at its temperature limit",
                       [](Record& r) { measurement_of(r, fp16).throttle = {"software_thermal"}; }},
                      {"above the full rate", [](Record& r) { measurement_of(r, fp16).rate = 200; }}};
  for (const auto& [note, change] : notes) {
    const Verdict verdict = verdict_after(change);
    EXPECT_EQ(verdict.outcome, Outcome::pass) << note;
    EXPECT_THAT(verdict.notes, ElementsAre(StartsWith(note)));
  }
}

TEST(CardText, ShowsEachRateBesideItsMeasures) {
  const std::string text = card_text(healthy_record());
  EXPECT_THAT(
      text, testing::ContainsRegex("bf16 +8192 +122 +TFLOP/s +88.7% +100% +1600 +299 +60 +0.408 +cublaslt +power_cap"));
  EXPECT_THAT(text, HasSubstr("absent: it needs compute capability 8.9"));
  EXPECT_THAT(text, HasSubstr("Verdict: pass"));
}

TEST(CardText, CountsOneMemoryFaultInTheSingular) {
  Record record = healthy_record();
  record.card.uncorrected_errors = 1;
  record.card.remapped_rows = 1;
  const std::string text = card_text(record);
  EXPECT_THAT(text, HasSubstr("1 uncorrected error, 1 remapped row\n"));
  EXPECT_THAT(text, HasSubstr("memory: 1 uncorrected error since"));
  EXPECT_THAT(text, HasSubstr("the memory has 1 remapped row\n"));
}

TEST(CardText, JudgesOnlyATestsBestSize) {
  Record record = healthy_record();
  record.measurements.push_back({.test = bf16, .size = 16384, .rate = 61.02});
  EXPECT_THAT(card_text(record), Not(HasSubstr("50%")));
}

TEST(CardText, SaysWhatIsUnknownAndKeepsControlCodesOut) {
  const std::string steer = "\x1b[2J";
  const std::string text = card_text(
      {.host = steer,
       .stopped = steer,
       .card = {.name = steer, .unknown = {{"telemetry", "no NVML"}}},
       .measurements = {{.implementation = steer, .rate = 1, .throttle = {steer}}, {fp32, 0, Status::wrong, steer}}});
  EXPECT_THAT(text, HasSubstr("no reference"));
  EXPECT_THAT(text, HasSubstr("telemetry (no NVML)"));
  EXPECT_THAT(text, Not(HasSubstr("\x1b")));
}

}  // namespace
}  // namespace ridgeline::probe
