#include "probe/record/rates.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <vector>

#include "probe/record/verdict.h"
#include "report/importers/import.h"

namespace ridgeline::probe {
namespace {

using enum probe::Test;

struct Published {
  probe::Test test;
  double rate;
  double sm_mhz;
  double percent;
};

// To within the rounding of the published figures.
void expect_percentages(const Card& card, const std::vector<Published>& rows) {
  for (const Published& row : rows) {
    const auto percent = percent_of_full_rate(card, {.test = row.test, .rate = row.rate, .sm_mhz = row.sm_mhz});
    const double rounding = 0.05 + (row.percent * ((0.005 / row.rate) + (0.5 / row.sm_mhz)));
    EXPECT_NEAR(percent.value_or(0), row.percent, rounding) << card.name << ' ' << name_of(row.test);
  }
}

TEST(Rates, ReproduceGpubenchsPercentages) {
  // clang-format off
  expect_percentages({.name = "NVIDIA RTX 2000 Ada Generation", .sm_count = 22}, {
      {fp32, 6.00, 1710, 62.3}, {tf32, 17.14, 1635, 93.1}, {fp16, 35.10, 1695, 91.9},
      {fp16_acc16, 37.30, 1725, 96.0}, {bf16, 35.81, 1725, 92.1}, {fp16, 35.46, 1665, 94.5},
      {fp16_acc16, 38.49, 1755, 97.3}, {bf16, 36.40, 1710, 94.5}, {fp8, 67.45, 1635, 91.6},
      {fp8_fastacc, 79.21, 1800, 97.7}, {fp8, 73.76, 1740, 94.1}, {fp8_fastacc, 77.78, 1740, 99.2},
      {int8_b_row_major, 17.84, 1740, 22.8}, {int8, 83.85, 1980, 94.0}, {int8_b_row_major, 17.85, 1740, 22.8},
      {int8, 78.06, 1785, 97.1}, {fp64, 0.19, 2415, 87.2},
  });
  expect_percentages({.name = "NVIDIA RTX A4000", .sm_count = 48}, {
      {fp32, 12.44, 1282, 78.9}, {tf32, 31.35, 1320, 96.6}, {fp16, 61.81, 1290, 97.5},
      {fp16_acc16, 54.02, 1185, 92.7}, {bf16, 60.49, 1290, 95.4}, {fp16, 59.62, 1230, 98.6},
      {fp16_acc16, 62.91, 1320, 97.0}, {bf16, 62.33, 1275, 99.5}, {int8_b_row_major, 25.76, 1155, 22.7},
      {int8, 116.78, 1290, 92.1}, {int8_b_row_major, 25.92, 1155, 22.8}, {int8, 116.94, 1268, 93.9},
      {fp64, 0.32, 1950, 85.1},
  });
  // clang-format on
}

TEST(Rates, MatchTheH100sDatasheet) {
  const Card card{.name = "NVIDIA H100 80GB HBM3", .sm_count = 132, .memory_mhz = 2619, .memory_bus_bits = 5120};
  EXPECT_NEAR(*full_rate(card, bf16, 1830), 989.4, 0.1);
  EXPECT_NEAR(*full_rate(card, dram, {}), 3352, 1);
  EXPECT_EQ(full_rate(card, bf16, {}), std::nullopt);
  EXPECT_EQ(full_rate(card, host_to_device, 1830), std::nullopt);
}

TEST(Rates, MatchThePublishedFiguresOfAmpereAndLaterBoards) {
  struct Figure {
    const char* name;
    probe::Test test;
    double rate;
  };
  for (const auto& [name, test, rate] : {Figure{"NVIDIA GeForce RTX 3090", tf32, 35.6},
                                         {"NVIDIA GeForce RTX 3090", fp16_acc16, 142},
                                         {"NVIDIA GeForce RTX 3090", int8, 284},
                                         {"NVIDIA A10", bf16, 125},
                                         {"NVIDIA RTX A6000", int8, 309.7},
                                         {"NVIDIA RTX 6000 Ada Generation", fp32, 91.06},
                                         {"NVIDIA RTX PRO 6000 Blackwell Workstation Edition", bf16, 503.8}}) {
    const DataSheet* sheet = data_sheet_of(name);
    ASSERT_NE(sheet, nullptr) << name;
    EXPECT_NEAR(full_rate({.name = name, .sm_count = sheet->sm_count}, test, sheet->boost_mhz).value_or(0), rate,
                0.003 * rate)
        << name;
  }
}

TEST(Rates, AreNeverGuessedFromASimilarName) {
  for (const char* name :
       {"NVIDIA L40", "NVIDIA A10G", "NVIDIA H20", "NVIDIA RTX A400", "NVIDIA RTX A1000", "NVIDIA X9", ""}) {
    EXPECT_EQ(peak_rates_of(name), nullptr) << name;
  }
  EXPECT_NE(peak_rates_of("NVIDIA A100-SXM4-80GB"), nullptr);
  for (const char* name : {"NVIDIA H100 PCIe", "NVIDIA H100 80GB HBM3 MIG 1g.10gb", "NVIDIA A40-8Q"}) {
    EXPECT_EQ(healthy_reference_of(name), std::nullopt) << name;
  }
}

TEST(Rates, OfTheH100ReferencePassTheRecordedH100) {
  if (!std::filesystem::exists(RIDGELINE_RESULTS)) GTEST_SKIP() << "needs the checkout's results";
  report::Inputs inputs;
  report::import_file(RIDGELINE_RESULTS "/h100/probe.json", inputs);
  Record& record = inputs.probes.at(0);
  record.reference = healthy_reference_of(record.card.name);
  EXPECT_EQ(judge(record).outcome, Outcome::pass) << judge(record).reasons.front();
}

TEST(Rates, OfEveryReferenceHaveASourceAndAPeak) {
  for (const Reference& reference : healthy_references()) {
    EXPECT_NE(reference.source, "");
    const PeakRates* peaks = peak_rates_of(reference.model);
    ASSERT_NE(peaks, nullptr) << reference.model;
    for (const auto& [test, rate] : reference.rates) EXPECT_EQ(peaks->of(test) > 0, is_matmul(test)) << name_of(test);
  }
}

}  // namespace
}  // namespace ridgeline::probe
