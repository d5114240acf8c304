// CSV and JSON hold the same rows, one for each measured value, whichever kind of file it came from.
#include <functional>
#include <utility>

#include "probe/record/rates.h"
#include "probe/record/verdict.h"
#include "report/documents/exports.h"
#include "report/documents/fields.h"
#include "report/documents/sections.h"
#include "report/strings.h"
#include "runtime/collections.h"

namespace ridgeline::report {
namespace {

using workloads::Result;

// A section's own fields, then its rows.
struct Sink {
  std::function<void(const Fields& origin, const std::vector<Fields>& summary)> begin;
  std::function<void(const Fields& row)> add;
};

std::optional<double> unless_zero(double value) { return value != 0 ? std::optional(value) : std::nullopt; }

Fields series_fields(const Result& row) {
  return {{"suite", row.which.suite},  {"op", row.which.op},
          {"dtype", row.which.dtype},  {"options", workloads::text_of(row.which.options)},
          {"timing", row.timing_mode}, {"cache", row.cache},
          {"variant", row.variant}};
}

Fields group_fields(const Group& group) {
  Fields fields = series_fields(*group.worst.row);
  fields.insert(fields.end(), {{"baseline", group.baseline},
                               {"cases", group.matches.size()},
                               {"geometric_mean", group.geometric_mean},
                               {"lost", group.lost},
                               {"worst", group.worst.speed_up()},
                               {"worst_shape", workloads::text_of(group.worst.row->which.shape)}});
  return fields;
}

Fields row_fields(const Analysis& analysis, const Result& row, const Match* match) {
  const Rate rate = rate_of(row);
  const std::string flags = joined({match != nullptr && match->lost() ? "lost" : "", row.timing.noisy ? "noisy" : "",
                                    analysis.off_trend(row) != 1 ? "off_trend" : ""},
                                   " ");
  Fields fields = series_fields(row);
  fields.insert(fields.end(), {{"shape", workloads::text_of(row.which.shape)},
                               {"status", name_of(row.status)},
                               {"median_us", unless_zero(row.timing.median_us)},
                               {"spread", unless_zero(row.timing.spread)},
                               {"rate", unless_zero(rate.value)},
                               {"unit", rate.unit},
                               {"flags", flags},
                               {"flops", unless_zero(row.flops)},
                               {"bytes", unless_zero(row.bytes)},
                               {"error", row.error},
                               {"max_abs_error", row.max_abs_error},
                               {"sm_mhz", row.timing.card.sm_mhz},
                               {"power_w", row.timing.card.power_w},
                               {"kernel", row.kernel},
                               {"reason", row.reason}});
  if (match != nullptr) {
    fields.insert(fields.end(), {{"baseline", match->baseline->variant}, {"speed_up", match->speed_up()}});
  }
  return fields;
}

void pour(const Run& run, const Sink& sink) {
  const Analysis analysis(run);
  const Conditions conditions = conditions_of(analysis);
  sink.begin({{"source", joined({run.source, run.title}, ": ")},
              {"device", conditions.card},
              {"utc", conditions.date},
              {"other_load", conditions.other_load},
              {"throttled", run.record.meta.throttled},
              {"timing", conditions.timing},
              {"cache", conditions.cache}},
             transformed(analysis.groups, group_fields));
  for (const Rows one_case : cases_of(run.record.rows)) {
    const std::vector<Match> matches = matches_of(one_case);
    auto match = matches.begin();
    for (const Result& row : one_case) {
      sink.add(row_fields(analysis, row, match != matches.end() && match->row == &row ? &*match++ : nullptr));
    }
  }
}

void pour(const ProviderTable& table, const Sink& sink) {
  sink.begin({{"source", joined({table.source, table.title}, ": ")}}, {});
  for (std::size_t provider = 0; provider < table.providers.size(); ++provider) {
    const std::vector<double> distances = off_trend(table, provider);
    for (std::size_t i = 0; i < table.rows.size(); ++i) {
      const std::optional<double> value = table.rows[i].values[provider];
      sink.add({{"op", table.title},
                {"shape", joined(table.rows[i].sizes, "x")},
                {"variant", table.providers[provider]},
                {"status", value ? "ok" : "skipped"},
                {"rate", value},
                {"unit", table.unit},
                {"flags", distances[i] != 1 ? "off_trend" : ""}});
    }
  }
}

void pour(const probe::Record& record, bool is_probe, const Sink& sink) {
  const probe::Verdict verdict = probe::judge(record);
  sink.begin({{"source", is_probe ? "probe" : "gpubench"},
              {"device", record.card.name},
              {"host", record.host},
              {"card", is_probe ? std::optional<double>(record.card.index) : std::nullopt},
              {"uuid", record.card.uuid},
              {"sm_count", record.card.sm_count},
              {"memory_mhz", record.card.memory_mhz},
              {"memory_bus_bits", record.card.memory_bus_bits},
              {"utc", record.utc},
              {"other_load", text_of(record.load_before, record.load_after)},
              {"verdict", is_probe ? name_of(verdict.outcome) : ""},
              {"verdict_reasons", is_probe ? joined(verdict.reasons, "; ") : ""}},
             {});
  for (const probe::Measurement& one : record.measurements) {
    const bool is_matmul = probe::is_matmul(one.test);
    const workloads::Shape shape(one.size == 0 ? 0 : is_matmul ? 3 : 1, one.size);
    sink.add({{"op", is_matmul ? "matmul" : name_of(one.test)},
              {"shape", workloads::text_of(shape)},
              {"dtype", is_matmul ? name_of(one.test) : ""},
              {"timing", "sustained"},
              {"variant", one.implementation},
              {"status", name_of(one.status)},
              {"rate", one.rate},
              {"unit", probe::info_of(one.test).unit},
              {"sm_mhz", one.sm_mhz},
              {"power_w", one.power_w},
              {"temperature_c", one.temperature_c},
              {"percent_of_full_rate", probe::percent_of_full_rate(record.card, one)},
              {"percent_of_healthy", probe::percent_of_healthy(record, one)},
              {"reason", joined({one.reason, one.caveat}, "; ")}});
  }
}

void pour(const Inputs& inputs, const Sink& sink) {
  for (const probe::Record& record : inputs.probes) pour(record, true, sink);
  for (const probe::Record& record : inputs.gpubench_cards) pour(record, false, sink);
  for (const Run& run : inputs.runs) pour(run, sink);
  for (const ProviderTable& table : inputs.provider_tables) pour(table, sink);
}

}  // namespace

std::string csv_of(const Inputs& inputs) {
  constexpr std::string_view kCardsHeader =
      ",host,uuid,verdict,sm_mhz,power_w,temperature_c,percent_of_full_rate,percent_of_healthy,card,sm_count,"
      "memory_mhz,memory_bus_bits,verdict_reasons";
  const std::string header =
      std::string(kCsvHeader).append(inputs.has_cards() ? kCardsHeader : ",sm_mhz,power_w") + ",throttled";
  const std::vector<std::string_view> columns = split(header, ',');
  std::string text = header + '\n';
  Fields origin;
  bool is_unwritten = false;
  const auto add = [&](Fields row) {
    row.insert(row.end(), origin.begin(), origin.end());
    text += csv_line(columns, row);
    is_unwritten = false;
  };
  // A card that ran no test still has a verdict, so it gets a row.
  pour(inputs, {[&](const Fields& fields, const std::vector<Fields>& /*summary*/) {
                  if (is_unwritten) add({});
                  origin = fields;
                  is_unwritten = true;
                },
                add});
  if (is_unwritten) add({});
  return text;
}

std::string json_of(const Inputs& inputs) {
  std::string text = R"({"format":"ridgeline-report","version":1,"sections":[)";
  bool has_begun = false;
  const auto begin = [&](Fields origin, const std::vector<Fields>& summary) {
    origin.push_back(Field::nested("summary", json_array(transformed(summary, json_object))));
    text.append(std::exchange(has_begun, true) ? "\n]},\n" : "\n").append(json_object(origin));
    text.pop_back();  // the rows follow inside the object
    text += ",\"rows\":[";
  };
  pour(inputs,
       {begin, [&](const Fields& row) { text.append(text.back() == '[' ? "\n" : ",\n").append(json_object(row)); }});
  text += has_begun ? "\n]}\n]}\n" : "]}\n";
  return text;
}

}  // namespace ridgeline::report
