#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "probe/record/json.h"
#include "probe/record/verdict.h"
#include "probe/records.h"
#include "report/importers/import.h"

namespace ridgeline::probe {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using enum probe::Test;

// An H200 with no reference, at its power cap, whose tensor cores gave that rate through Ridgeline's kernel.
Record h200(double tflops, std::optional<double> sm_mhz) {
  Record record = healthy_record();
  record.reference.reset();
  record.card = {.name = "NVIDIA H200",
                 .compute_capability = 90,
                 .sm_count = 132,
                 .memory_mhz = 3201,
                 .memory_bus_bits = 6016,
                 .top_sm_mhz = 1980,
                 .power_limit_w = 700,
                 .default_power_limit_w = 700};
  for (Measurement& one : record.measurements) {
    if (!one.rate) continue;
    one.implementation = is_matmul(one.test) ? "ridgeline" : "cuda";
    one.sm_mhz = sm_mhz;
    one.power_w = 695;
    if (one.test == fp16 || one.test == bf16) one.rate = tflops;
    if (one.test == dram) one.rate = 4240;
  }
  return record;
}

Record by_our_kernel(Record record) {
  for (Measurement& one : record.measurements) one.implementation = is_matmul(one.test) ? "ridgeline" : "cuda";
  return record;
}

void expect_verdict(const Record& record, Outcome outcome, const std::string& reason) {
  const Verdict verdict = judge(record);
  EXPECT_EQ(name_of(verdict.outcome), name_of(outcome)) << reason;
  EXPECT_THAT(verdict.reasons, Contains(HasSubstr(reason)));
}

TEST(Speed, PassesAnyModelOnItsClockAndItsBus) {
  Record record = h200(680, 1386);
  for (const char* name : {"NVIDIA H200", "NVIDIA X9"}) {
    record.card.name = name;
    expect_verdict(record, Outcome::pass, "70% of its rated clock under load, and its memory runs at 88% of its bus");
  }
  record.card.top_sm_mhz.reset();
  expect_verdict(record, Outcome::not_measured, "no reference: the share of its rated clock");
}

TEST(Speed, FailsAThrottledH200WhateverClockItReports) {
  expect_verdict(h200(158, 345), Outcome::bad, "slow: bf16 ran at 345 MHz, 17% of its rated 1980");
  expect_verdict(h200(158, 1980), Outcome::bad, "slow: bf16 ran at 15% of the full rate at its clock");
  expect_verdict(h200(158, {}), Outcome::bad, "of the full rate at the lowest sound clock");
  for (int sm_mhz = 300; sm_mhz < 2000; sm_mhz += 15) expect_verdict(h200(158, sm_mhz), Outcome::bad, "slow: bf16");
}

TEST(Speed, HoldsAnH200ToItsMeasuredReference) {
  Record record = h200(500, 1100);
  record.reference = healthy_reference_of(record.card.name);
  expect_verdict(record, Outcome::bad, "bf16 73%");
}

TEST(Speed, HoldsAnUnlistedModelToTheSlowestTensorCores) {
  Record record = h200(40, 1980);
  record.card.name = "NVIDIA X9";
  record.cublaslt_version = "13.1.0";
  expect_verdict(record, Outcome::bad, "slow: fp16 ran at 30% of the full rate");
}

TEST(Speed, AllowsALowerClockOnlyAtThePowerCap) {
  Record record = h200(440, 890);
  expect_verdict(record, Outcome::pass, "45% of its rated clock");
  measurement_of(record, bf16).power_w = 300;
  expect_verdict(record, Outcome::bad, "slow: bf16 ran at 890 MHz");

  record = h200(330, 690);
  expect_verdict(record, Outcome::bad, "35% of its rated 1980");
  record.card.name = "NVIDIA RTX X9";
  expect_verdict(record, Outcome::pass, "35% of its rated clock");
  record.card.name = "NVIDIA X9";
  record.card.power_limit_w = record.card.default_power_limit_w = 72;
  expect_verdict(record, Outcome::pass, "35% of its rated clock");
}

TEST(Speed, FailsMemoryThatIsFarBelowItsBus) {
  Record record = h200(680, 1386);
  measurement_of(record, dram).rate = 2400;
  expect_verdict(record, Outcome::bad, "slow: dram ran at 50% of its bus's 4814 GB/s");
  record.card.compute_capability = 121;
  expect_verdict(record, Outcome::not_measured, "no reference: its memory's share");
}

TEST(Speed, DoesNotBlameACardForAKernelThatWasNeverTimedOnIt) {
  Record record = by_our_kernel(healthy_record());
  measurement_of(record, bf16).rate = 50;
  const std::string gap = "not judged: a low rate came from a kernel that was never timed on this model";
  EXPECT_EQ(judge(record).outcome, Outcome::not_measured);
  EXPECT_THAT(judge(record).reasons, ElementsAre(StartsWith(gap)));

  Record without_reference = record;
  without_reference.reference.reset();
  expect_verdict(without_reference, Outcome::not_measured, gap);

  record.cublaslt_version = "13.1.0";
  expect_verdict(record, Outcome::bad, "slow: bf16 41% of a healthy card");
}

TEST(Speed, StillBlamesSuchACardForItsClockAndItsMemory) {
  const Record record = by_our_kernel(slowed(healthy_record(), 0.25));
  expect_verdict(record, Outcome::bad, "slow: bf16 ran at 400 MHz");
  expect_verdict(record, Outcome::bad, "slow: dram 25% of a healthy card");
}

TEST(Speed, TrustsOurKernelWhereABaselineTimedIt) {
  Record record = by_our_kernel(healthy_record());
  record.reference = reference_from(record, "a baseline");
  measurement_of(record, bf16).rate = 90;
  const Record saved = report::import_bytes(to_json({&record, 1}), "").probes.at(0);
  expect_verdict(saved, Outcome::bad, "slow: bf16 74% of a healthy card");
}

}  // namespace
}  // namespace ridgeline::probe
