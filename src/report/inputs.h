// What result files hold, whichever tool wrote them.
#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "probe/record/record.h"
#include "report/record.h"

namespace ridgeline::report {

constexpr std::size_t kMostExtents = 16;
// A row's error where its file gives none.
constexpr double kUnknownError = std::numeric_limits<double>::quiet_NaN();

// Times taken on one card. Whatever the file does not say is empty or zero.
struct Run {
  std::string source;  // the file's name
  std::string title = {};
  Record record = {{.device = "", .backend = "", .utc = "", .ridgeline_version = "", .commit = "", .complete = true}};
  std::string remark = {};  // about its format
};

// A table of Triton's perf_report, whose values may be rates or times.
struct ProviderTable {
  struct Row {
    std::vector<std::string> sizes;
    double size;  // the first that varies
    std::vector<std::optional<double>> values;
  };

  std::string source;
  std::string title = {};
  std::string unit = {};
  std::vector<std::string> size_names = {};
  std::string size_name = {};  // of Row::size
  std::vector<std::string> providers = {};
  std::vector<Row> rows = {};
  std::vector<std::string> ratios = {};  // the names of columns that were left out for holding them
};

struct Inputs {
  std::vector<Run> runs;
  std::vector<ProviderTable> provider_tables;
  std::vector<probe::Record> probes;
  std::vector<probe::Record> gpubench_cards;  // their results were not checked, so they get no verdict

  bool has_cards() const { return !probes.empty() || !gpubench_cards.empty(); }
  bool empty() const { return runs.empty() && provider_tables.empty() && !has_cards(); }
};

}  // namespace ridgeline::report
