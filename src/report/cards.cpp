#include "report/cards.h"

#include <algorithm>

#include "probe/record/rates.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

using probe::Test;

std::optional<Roofs> measured_roofs(const std::string& id, const std::vector<probe::Record>& cards, const char* tool) {
  Roofs roofs{"", 0, {}};
  std::size_t count = 0;
  for (const probe::Record& card : cards) {
    if (model_id(card.card.name) != id) continue;
    ++count;
    for (const probe::Measurement& one : card.measurements) {
      if (!one.rate || probe::is_link(one.test)) continue;
      double& roof = one.test == Test::dram ? roofs.gb_per_s : roofs.tflop_per_s[one.test];
      roof = std::max(roof, *one.rate);
    }
  }
  if (roofs.gb_per_s == 0) return std::nullopt;
  roofs.origin = count == 1 ? "this model's " + std::string(tool) : "the best of this model's " + counted(count, tool);
  return roofs;
}

std::optional<Roofs> peak_roofs(const std::string& id) {
  const probe::DataSheet* sheet = probe::data_sheet_of(id);
  if (sheet == nullptr) return std::nullopt;
  const probe::Card card{.name = std::string(sheet->model), .sm_count = sheet->sm_count};
  Roofs roofs{"the table of peak rates, at " + std::to_string(sheet->boost_mhz) + " MHz", 1.0 * sheet->gb_per_s, {}};
  for (const probe::TestInfo& info : probe::kTests) {
    if (const auto rate = probe::full_rate(card, info.test, sheet->boost_mhz)) roofs.tflop_per_s[info.test] = *rate;
  }
  return roofs;
}

}  // namespace

std::string model_id(std::string_view card_name) {
  std::string id = slug(card_name);
  for (const std::string_view filler : {"nvidia-", "geforce-", "-generation"}) replace_all(id, filler, "");
  return id;
}

std::string_view gpubench_unit(Test test) {
  if (!probe::is_matmul(test)) return "GB/s";
  return probe::info_of(test).unit == "TOP/s" ? "TOPS" : "TFLOPS";
}

std::optional<Test> precision_of(const workloads::Case& which) {
  // "fp8x-mx4w" multiplies in its activations' precision.
  const std::string_view dtype = std::string_view(which.dtype).substr(0, which.dtype.find("x-"));
  if (dtype == "e4m3" || dtype == "e5m2" || dtype == "fp8") {
    const bool fast = which.has_option("fast_accumulation") || which.op.starts_with("moe");
    return fast ? Test::fp8_fastacc : Test::fp8;
  }
  if (dtype == "fp16" && which.has_option("fast_accumulation")) return Test::fp16_acc16;
  if (dtype == "fp32" && (which.has_option("fast_accumulation") || which.has_option("tf32"))) return Test::tf32;
  const auto* const info = std::ranges::find(probe::kTests, dtype, &probe::TestInfo::name);
  return info != probe::kTests.end() && probe::is_matmul(info->test) ? std::optional(info->test) : std::nullopt;
}

std::optional<Roofs> roofs_of(const std::string& card_name, const Inputs& inputs) {
  const std::string id = model_id(card_name);
  if (id.empty()) return std::nullopt;
  if (auto roofs = measured_roofs(id, inputs.probes, "probe")) return roofs;
  if (auto roofs = measured_roofs(id, inputs.gpubench_cards, "gpubench run")) return roofs;
  return peak_roofs(id);
}

}  // namespace ridgeline::report
