#include <fmt/format.h>

#include <algorithm>

#include "probe/record/rates.h"
#include "probe/record/text.h"
#include "probe/record/verdict.h"
#include "report/strings.h"
#include "report/table.h"

namespace ridgeline::probe {
namespace {

using report::Cells;
using report::counted;
using report::joined;
using report::printable;

// Empty if the value is unknown.
template <class Value>
std::string if_known(std::string_view pattern, const std::optional<Value>& value) {
  return value ? fmt::format(fmt::runtime(pattern), *value) : "";
}

std::string if_known(std::string_view pattern, const std::string& text) {
  return text.empty() ? "" : fmt::format(fmt::runtime(pattern), text);
}

std::string or_else(const std::string& text, const char* stand_in) { return text.empty() ? stand_in : text; }

std::string size_text(const Measurement& one) {
  if (one.size == 0) return "";
  return is_matmul(one.test) ? fmt::to_string(one.size) : fmt::format("{} MiB", one.size >> 20);
}

Cells cells_of(const Record& record, const Measurement& one, const std::string& label, bool is_judged) {
  if (!one.rate) {
    const std::string note = printable(fmt::format("{}: {}", name_of(one.status), one.reason));
    return {label, size_text(one), "-", "", "", "", "", "", "", "", "", note};
  }
  const std::optional<double> per_watt = rate_per_watt(one);
  return {label,
          size_text(one),
          report::figure(*one.rate),
          std::string(info_of(one.test).unit),
          or_else(if_known("{:.1f}%", percent_of_full_rate(record.card, one)), "-"),
          is_judged ? or_else(if_known("{:.0f}%", percent_of_healthy(record, one)), "-") : "",
          or_else(if_known("{:.0f}", one.sm_mhz), "-"),
          or_else(if_known("{:.0f}", one.power_w), "-"),
          or_else(if_known("{:.0f}", one.temperature_c), "-"),
          per_watt ? report::figure(*per_watt) : "-",
          printable(one.implementation),
          printable(joined({joined(one.throttle, " "), is_link(one.test) ? one.detail : "", one.caveat}, "; "))};
}

}  // namespace

std::vector<Cells> fact_cells(const Record& record) {
  const Card& card = record.card;
  std::vector<Cells> rows;
  const auto add = [&](const char* label, std::initializer_list<std::string> parts) {
    rows.push_back({label, printable(or_else(joined(parts, ", "), "unknown"))});
  };
  add("Card", {card.name, if_known("{} SMs", card.sm_count), if_known("up to {:.0f} MHz", card.top_sm_mhz)});
  add("Where", {record.host, fmt::format("card {}", card.index), card.uuid, record.utc});
  add("Software",
      {if_known("driver {}", card.driver), if_known("CUDA {}", card.cuda_driver),
       if_known("cuBLASLt {}", record.cublaslt_version), if_known("Ridgeline {}", record.ridgeline_version)});
  add("Power",
      {if_known("limit {:.0f} W", card.power_limit_w), if_known("default {:.0f} W", card.default_power_limit_w)});
  add("Memory", {card.memory_bytes ? fmt::format("{:.1f} GB", static_cast<double>(*card.memory_bytes) / 1e9) : "",
                 card.ecc_enabled ? (*card.ecc_enabled ? "ECC on" : "ECC off") : "",
                 card.uncorrected_errors ? counted(*card.uncorrected_errors, "uncorrected error") : "",
                 card.remapped_rows ? counted(*card.remapped_rows, "remapped row") : ""});
  add("PCIe", {if_known("generation {}", card.pcie_generation) + if_known(" of {}", card.top_pcie_generation),
               if_known("lanes {}", card.pcie_lanes) + if_known(" of {}", card.top_pcie_lanes)});
  add("Other load", {"before: " + text_of(record.load_before) + "; after: " + text_of(record.load_after)});
  add("Healthy card", {record.reference ? record.reference->source : "no reference"});
  std::map<std::string, std::vector<std::string>> unknown_by_reason;
  for (const auto& [reading, reason] : card.unknown) unknown_by_reason[reason].push_back(reading);
  for (const auto& [reason, readings] : unknown_by_reason)
    add("Unknown", {joined(readings, ", ") + " (" + reason + ")"});
  return rows;
}

std::vector<Cells> measurement_cells(const Record& record) {
  std::vector<Cells> rows{
      {"test", "size", "rate", "", "of full", "of healthy", "MHz", "W", "C", "per W", "by", "notes"}};
  for (const Measurement& one : record.measurements) {
    // A reference holds each test's best size, which a healthy card's other size can be far below.
    rows.push_back(cells_of(record, one, std::string(name_of(one.test)), &one == record.best(one.test)));
  }
  if (!record.soak.empty()) {
    const auto add = [&](const char* which, const Measurement& window) {
      rows.push_back(cells_of(record, window, fmt::format("{} soak, {}", name_of(window.test), which), true));
    };
    add("first", record.soak.front());
    if (record.soak.size() > 2) add("worst", *std::ranges::min_element(record.soak, {}, &Measurement::rate));
    if (record.soak.size() > 1) add("last", record.soak.back());
  }
  return rows;
}

std::string card_text(const Record& record) {
  const Verdict verdict = judge(record);
  std::string text = report::aligned(fact_cells(record), "ll") + '\n';
  if (!record.measurements.empty()) text += report::aligned(measurement_cells(record), kMeasurementAlignment) + '\n';
  text += fmt::format("Verdict: {}\n", name_of(verdict.outcome));
  for (const std::string& reason : verdict.reasons) text += fmt::format("  {}\n", printable(reason));
  for (const std::string& note : verdict.notes) text += fmt::format("  note: {}\n", printable(note));
  return text;
}

}  // namespace ridgeline::probe
