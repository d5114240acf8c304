// The CSV of Liger Kernel's benchmarks: a row for each provider, size and metric.
#include <algorithm>
#include <cmath>

#include "report/importers/grid.h"
#include "report/importers/spellings.h"
#include "report/reading/json.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

std::string text_of(const JsonView& json) {
  if (json.value.is_null()) return "none";
  if (json.value.is_boolean()) return json.value.dump();
  if (json.value.is_number()) return exact(json.number());
  if (json.value.is_string()) return json.value.get<std::string>();
  std::vector<std::string> parts;
  for (const JsonView& part : json.value.is_array() ? json.elements() : json.members()) {
    parts.push_back(joined({std::string(part.key), text_of(part)}, ":"));
  }
  return joined(parts, ",");
}

// The sizes that stay fixed, as an object of JSON.
void add_config(const std::string& config, std::size_t line, workloads::Case& which) {
  if (is_missing(config)) return;
  nlohmann::json object;
  try {
    object = parse_json(config, [](const JsonView& /*row*/) {});
    JsonView{object}.members();
  } catch (const BadLine&) {
    refuse_line(line, "the config is ", excerpt(config), ", not an object of JSON");
  }
  for (const JsonView& member : JsonView{object}.members()) {
    const std::string value = limited(text_of(member), line, kLongestRemark);
    if (member.key == "dtype") {
      which.dtype = dtype_spelt_as_ours(limited(value, line));
    } else {
      which.options[limited(member.key, line)] = option_from(value);
    }
  }
}

workloads::Case case_of(NamedCells& cells, const GridRow& row) {
  workloads::Case which{"", cells.text(row, "kernel-name"), {}, ""};
  add_config(cells.text(row, "extra-benchmark-config-str", "", kLongestRemark), row.line, which);
  if (const std::string mode = cells.text(row, "kernel-operation-mode"); !is_missing(mode)) {
    which.options["mode"] = option_from(lower_case(mode));
  }
  // Some sweeps are over the names of models.
  const std::string x = cells.text(row, "x-value");
  const std::string x_name = cells.text(row, "x-name", "x");
  if (x.empty()) refuse_line(row.line, "x_value is empty");
  if (looks_like_number(x) && std::fmod(cells.amount(row, "x-value"), 1) == 0) {
    which.shape = {whole_number(cells.amount(row, "x-value"), "x_value", row.line)};
    which.options["over"] = option_from(x_name);
  } else {
    which.options[x_name] = option_from(x);
  }
  return which;
}

workloads::Result result_of(NamedCells& cells, const GridRow& row) {
  workloads::Result result{case_of(cells, row), "", "", cells.text(row, "kernel-provider")};
  if (result.variant.empty()) refuse_line(row.line, "kernel_provider is empty");
  result.error = result.max_abs_error = kUnknownError;
  const double median = cells.amount(row, "y-value-50");
  if (median == 0) {
    result.status = workloads::Status::skipped;
    result.reason = "the file gives no time";
    return result;
  }
  result.timing.median_us = median * microseconds_in_unit_of(cells.text(row, "metric-unit"), row.line);
  const double low = cells.amount(row, "y-value-20");
  const double high = cells.amount(row, "y-value-80");
  if (low > 0 && high > 0) result.timing.spread = std::abs(high - low) / median;
  return result;
}

}  // namespace

bool is_liger_header(const std::vector<std::string>& names) {
  return count_named(names, {"kernel-name", "kernel-provider", "metric-name", "x-value", "y-value-50"}) >= 4;
}

void read_liger(Grid grid, Inputs& inputs) {
  NamedCells cells(grid, {"x-value", "y-value-50", "y-value-20", "y-value-80"});
  cells.require({"kernel-name", "kernel-provider", "metric-name", "metric-unit", "x-value", "y-value-50"}, "Liger");
  std::map<std::string, std::size_t> run_of_card;
  for (const GridRow& row : grid.rows) {
    const std::string metric = lower_case(cells.text(row, "metric-name"));
    if (metric == "memory") continue;
    if (metric != "speed") refuse_line(row.line, "the metric is ", excerpt(metric), ", not speed or memory");
    const auto [place, is_new] = run_of_card.try_emplace(cells.text(row, "gpu-name"), inputs.runs.size());
    if (is_new) {
      inputs.runs.push_back(
          {.source = grid.file_name,
           .remark = "Spreads run from the 20th to the 80th percentile, and rows of memory are left out."});
    }
    Record& record = inputs.runs[place->second].record;
    record.meta.device = place->first;
    record.meta.utc = std::max(record.meta.utc, cells.text(row, "timestamp"));
    record.rows.push_back(result_of(cells, row));
  }
  if (run_of_card.empty()) refuse_line(grid.header.line, "every row is of memory, and none has a time");
}

}  // namespace ridgeline::report
