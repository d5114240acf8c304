// The JSON of nvbench: benchmarks, each with a state for every card and every choice of its axes' values.
#include <array>
#include <cmath>
#include <map>

#include "report/importers/formats.h"
#include "report/importers/spellings.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

// nvbench writes null for a list that is empty.
std::vector<JsonView> list_at(const JsonView& object, std::string_view name) {
  const auto list = object.find(name);
  return list ? list->elements() : std::vector<JsonView>();
}

// It writes numbers as strings, so that they keep every digit.
std::string text_of(const JsonView& json) { return json.value.is_number() ? exact(json.number()) : json.text(); }

// Zero if the state has no such summary, or one that is not finite, as the noise of a single sample.
double summary_of(const JsonView& state, const std::string& tag) {
  for (const JsonView& summary : list_at(state, "summaries")) {
    if (summary.text_at("tag") != tag) continue;
    for (const JsonView& datum : list_at(summary, "data")) {
      if (datum.text_at("name") != "value" || !datum.find("value")) continue;
      const std::string text = text_of(datum.at("value"));
      const std::optional<double> value = parsed<double>(text);
      if (!value) refuse_at(datum.path, tag, " is ", excerpt(text), ", not a number");
      return std::isfinite(*value) ? plausible(*value, tag, datum.path) : 0;
    }
  }
  return 0;
}

// Axes of whole numbers make the shape, and the others the options.
void add_axes(const JsonView& state, workloads::Result& row) {
  std::vector<std::string> extents;
  for (const JsonView& axis : list_at(state, "axis_values")) {
    const std::string name = axis.at("name").text();
    const std::string value = text_of(axis.at("value"));
    const std::int64_t extent = axis.text_at("type") == "int64" ? parsed<std::int64_t>(value).value_or(-1) : -1;
    if (extent >= 0 && extents.size() < kMostExtents) {
      row.which.shape.push_back(extent);
      extents.push_back(name);
    } else {
      row.which.options[name] = option_from(value);
    }
  }
  if (!extents.empty()) row.kernel = "shape: " + joined(extents, " x ");
}

void add_time(const JsonView& state, workloads::Result& row) {
  constexpr std::array kMeasures{std::array{"nv/cold", "gpu", "events", "cold"},
                                 std::array{"nv/batch", "gpu", "events", "warm"},
                                 std::array{"nv/cpu_only", "cpu", "host", ""}};
  for (const auto& [prefix, clock, timing, cache] : kMeasures) {
    const std::string time = concat(prefix, "/time/", clock);
    const double mean = summary_of(state, time + "/mean");
    if (mean == 0) continue;
    row.timing_mode = timing;
    row.cache = cache;
    row.timing = {.median_us = 1e6 * mean, .spread = summary_of(state, time + "/stdev/relative")};
    row.bytes = std::round(mean * summary_of(state, concat(prefix, "/bw/global/bytes_per_second")));
    return;
  }
  row.status = workloads::Status::skipped;
  row.reason = state.text_at("skip_reason", "it has no time", kLongestRemark);
}

}  // namespace

bool is_nvbench(const JsonView& file) {
  const auto benchmarks = file.find("benchmarks");
  return benchmarks && !benchmarks->value.empty() && benchmarks->value.front().contains("states");
}

std::vector<Run> nvbench_runs_from(const JsonView& file, const std::string& file_name) {
  const auto number_at = [](const JsonView& object, std::string_view name) {
    return object.find(name) ? text_of(object.at(name)) : "";
  };
  std::map<std::string, Run> by_card;
  for (const JsonView& benchmark : file.at("benchmarks").elements()) {
    for (const JsonView& state : list_at(benchmark, "states")) {
      workloads::Result row{{"", benchmark.at("name").text(), {}, ""}, "events", "cold", "nvbench"};
      row.error = row.max_abs_error = kUnknownError;
      add_axes(state, row);
      add_time(state, row);
      by_card[number_at(state, "device")].record.rows.push_back(std::move(row));
    }
  }
  if (by_card.empty()) refuse_at(file.path, "there are no states");

  const std::vector<JsonView> devices = list_at(file, "devices");
  std::vector<Run> runs;
  for (auto& [id, run] : by_card) {
    run.source = file_name;
    run.remark = "Times are nvbench's means, and spreads its relative standard deviations.";
    if (by_card.size() > 1) run.title = id.empty() ? "host" : "device " + id;
    for (const JsonView& device : devices) {
      if (number_at(device, "id") == id) run.record.meta.device = device.text_at("name");
    }
    runs.push_back(std::move(run));
  }
  return runs;
}

}  // namespace ridgeline::report
