#include "probe/record/rates.h"

#include <algorithm>
#include <utility>

#include "harness/workloads/result.h"

namespace ridgeline::probe {
namespace {

std::optional<double> ratio(std::optional<double> part, std::optional<double> whole, double scale) {
  return part && whole > 0.0 ? std::optional(scale * *part / *whole) : std::nullopt;
}

}  // namespace

int PeakRates::of(Test test) const {
  const std::array by_test{fp64, fp32, tf32, fp16, fp16_acc16, /*bf16*/ fp16, fp8, /*fastacc*/ fp8, int8, int8};
  return is_matmul(test) ? by_test.at(static_cast<std::size_t>(test)) : 0;
}

std::optional<double> full_rate(const Card& card, Test test, std::optional<double> sm_mhz) {
  double rate = 0;
  if (test == Test::dram) {
    rate = 2 * card.memory_mhz.value_or(0) * card.memory_bus_bits.value_or(0) / 8 / 1e3;
  } else if (const PeakRates* peaks = peak_rates_of(card.name)) {
    rate = sm_mhz.value_or(0) * peaks->of(test) * card.sm_count.value_or(0) / 1e6;
  }
  return rate > 0 ? std::optional(rate) : std::nullopt;
}

std::optional<Reference> healthy_reference_of(std::string_view card_name) {
  const std::span<const Reference> references = healthy_references();
  const auto found = std::ranges::find(references, card_name, &Reference::model);
  return found == references.end() ? std::nullopt : std::optional(*found);
}

Reference reference_from(const Record& record, std::string source) {
  Reference reference{record.card.name, std::move(source)};
  for (const TestInfo& info : kTests) {
    const Measurement* best = record.best(info.test);
    if (best == nullptr || !best->caveat.empty()) continue;
    reference.rates[info.test] = *best->rate;
    if (best->implementation == workloads::kOwnVariant) reference.by_ridgeline.push_back(info.test);
  }
  return reference;
}

std::optional<double> percent_of_full_rate(const Card& card, const Measurement& measurement) {
  return ratio(measurement.rate, full_rate(card, measurement.test, measurement.sm_mhz), 100);
}

std::optional<double> percent_of_healthy(const Record& record, const Measurement& measurement) {
  if (!record.reference || !record.reference->rates.contains(measurement.test)) return std::nullopt;
  return ratio(measurement.rate, record.reference->rates.at(measurement.test), 100);
}

std::optional<double> rate_per_watt(const Measurement& measurement) {
  return ratio(measurement.rate, measurement.power_w, 1);
}

}  // namespace ridgeline::probe
