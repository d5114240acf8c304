#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <nlohmann/json.hpp>

#include "report/cases.h"
#include "report/documents/exports.h"
#include "report/importers/import.h"
#include "report/samples.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace ridgeline::report {
namespace {

using workloads::Result;
using workloads::Status;

int any_below(int end) { return *rc::gen::resize(100, rc::gen::inRange(0, end)); }
double any_amount() { return (1 + any_below(99999)) / 100.0; }

std::string any_of(const std::vector<std::string>& choices) {
  return choices[any_below(static_cast<int>(choices.size()))];
}

std::string any_name() {
  std::string name;
  for (int left = any_below(4); left > 0; --left)
    name += any_of({"=", "-", "'", "\"", ",", ";", "|", "é", "\\", "#", "1"});
  return name + "n";
}

Record any_record() {
  Record record{{any_name(), "auto", "2026-01-31T12:00:00Z", "0.1.0", "abc"}};
  record.meta.complete = true;
  if (any_below(2) == 0) record.meta.throttled = any_name();
  for (int left = 1 + any_below(12); left > 0; --left) {
    Result row{{any_of({"s", "t"}), any_of({"matmul", "add"}), {any_below(3), 8}, "fp16"}, "graph", "warm", any_name()};
    if (any_below(2) == 0) row.which.options = {{"causal", true}, {"tp", std::int64_t{2}}, {"b_order", "row"}};
    row.kernel = any_name();
    row.status = static_cast<Status>(any_below(3));
    if (row.status == Status::ok) row.timing = {any_amount(), any_amount(), 9, 30, any_below(2) == 0};
    if (row.status == Status::ok && any_below(2) == 0) row.timing.card = {any_amount(), any_amount()};
    if (row.status != Status::ok) row.reason = any_name();
    row.flops = any_below(1 << 30);
    row.bytes = any_below(1 << 30);
    row.error = row.max_abs_error = any_amount();
    record.rows.push_back(row);
  }
  order_by_case(record.rows);
  return record;
}

RC_GTEST_PROP(RoundTrip, ABenchRecord, ()) {
  const std::string text = to_json(any_record());
  RC_ASSERT(to_json(import_bytes(text, "r.json").runs.at(0).record) == text);
}

RC_GTEST_PROP(RoundTrip, TheCsv, ()) {
  const Inputs inputs{{{"r", "", any_record()}}, {}, {}, {}};
  Inputs again = import_bytes(csv_of(inputs), "");
  RC_ASSERT(csv_of(again) == csv_of(inputs));
  const nlohmann::json rows = nlohmann::json::parse(json_of(again))["sections"][0]["rows"];
  RC_ASSERT(rows.back()["variant"] == inputs.runs[0].record.rows.back().variant);
}

RC_GTEST_PROP(RoundTrip, ARooflineTable, ()) {
  std::string text = "x,flops,bytes,time_ns\n";
  for (int x = 1, left = 1 + any_below(20); left > 0; --left, x += 1 + any_below(64)) {
    text += joined({exact(x), exact(1e6 * (1 + any_below(1 << 30))), exact(any_below(1 << 30)),
                    exact(1 + any_below(1 << 30))},
                   ",") +
            '\n';
  }
  RC_ASSERT(roofline_csv_of(import_bytes(with(text, ",", any_of({",", ";", "\t", " "})), "r.csv"), "").text == text);
}

RC_GTEST_PROP(RoundTrip, GpubenchJson, ()) {
  Inputs inputs;
  for (int left = 1 + any_below(3); left > 0; --left) {
    probe::Record& card = inputs.probes.emplace_back(probe::Record{any_name(), "2026-01-31"});
    card.card.name = any_of({"NVIDIA A40", "Other 9"});
    for (const probe::TestInfo& info : probe::kTests) {
      if (any_below(2) == 0)
        card.measurements.push_back({.test = info.test, .rate = any_amount(), .sm_mhz = any_amount()});
    }
  }
  const std::string text = gpubench_json_of(inputs);
  RC_ASSERT(gpubench_json_of(import_bytes(text, "g.json")) == text);
}

RC_GTEST_PROP(Import, RefusesOrReportsAnyDamagedFile, ()) {
  for (std::string text :
       {kBench, kProbe, kRoofline, kMarkdown, kTriton, kGpubenchJson, kGpubenchLog, kCutlass, kLiger, kNvbench}) {
    for (int left = 1 + any_below(3); left > 0; --left) {
      text.replace(any_below(static_cast<int>(text.size())), any_below(6),
                   any_of({"", "0", "-", "e99", ",", "\n", "|", "\"", " ", "\xFF", "[", "nan"}));
    }
    RC_ASSERT(LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(text.data()), text.size()) == 0);
  }
}

}  // namespace
}  // namespace ridgeline::report
