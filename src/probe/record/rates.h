// What a rate is compared with: the hardware's peak, and a healthy card. Both are empty for an unknown card.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "probe/record/record.h"

namespace ridgeline::probe {

// Dense operations a clock on one SM, a multiply-add being two. Zero where it is absent or unknown.
struct PeakRates {
  int fp64;
  int fp32;
  int tf32;
  int fp16;  // summed in fp32; bf16 too
  int fp16_acc16;
  int fp8;
  int int8;
  std::string_view source;

  int of(Test test) const;
};

// By the card's name, since its compute capability does not fix them. Null for an unknown model.
const PeakRates* peak_rates_of(std::string_view card_name);

// What the table of peak rates a clock leaves to a probe.
struct DataSheet {
  std::string_view model;
  int sm_count;
  int boost_mhz;
  int gb_per_s;
};

// Null for an unknown model.
const DataSheet* data_sheet_of(std::string_view card_name);

// Whether Ridgeline's kernels are known to come near the full rate on such a card's SMs.
bool suits_our_kernels(std::string_view card_name);
// Whether they have been timed on that very model, so that a shortfall of a few percent is the card's too.
bool has_timed_our_kernels(std::string_view card_name);

// In the test's unit, at that SM clock. For DRAM the clock plays no part, and links have none.
std::optional<double> full_rate(const Card& card, Test test, std::optional<double> sm_mhz);

// Of each built-in model, by its exact name.
std::span<const Reference> healthy_references();
std::optional<Reference> healthy_reference_of(std::string_view card_name);

// Takes a card's best rates, but for those with a caveat, as the healthy ones.
Reference reference_from(const Record& record, std::string source);

std::optional<double> percent_of_full_rate(const Card& card, const Measurement& measurement);
std::optional<double> percent_of_healthy(const Record& record, const Measurement& measurement);
std::optional<double> rate_per_watt(const Measurement& measurement);

// Whether Ridgeline's kernel of that name has the instructions that such a card needs for its full rate in a matmul.
constexpr bool can_reach_full_rate(int compute_capability, Test test, std::string_view kernel) {
  if (kernel.starts_with("sm90")) return true;
  if (!kernel.starts_with("sm80_tiled")) return false;
  // For the other precisions Hopper needs wgmma, and Blackwell's data-centre cards need tcgen05.
  const int major = compute_capability / 10;
  return test == Test::fp64 || test == Test::fp32 || major == 8 || major == 12;
}

}  // namespace ridgeline::probe
