// Tables with a row for each variant of each case, as kernel reports and `--format csv` have them.
#include <algorithm>
#include <array>
#include <map>

#include "report/importers/formats.h"
#include "report/importers/grid.h"
#include "report/importers/spellings.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

using workloads::Result;

bool names_variant(const std::string& name) { return ("-" + slug(name)).ends_with("-variant"); }
bool names_median(const std::string& name) { return (slug(name) + "-").starts_with("median-"); }

std::size_t only_column(const Grid& grid, bool (*matches)(const std::string&)) {
  const std::vector<std::string>& names = grid.header.cells;
  const auto found = std::ranges::find_if(names, matches);
  if (const auto other = std::find_if(found + 1, names.end(), matches); other != names.end()) {
    refuse_line(grid.header.line, "either ", excerpt(*found), " or ", excerpt(*other), " could be meant; rename one");
  }
  return found - names.begin();
}

workloads::Options options_from(std::string_view text) {
  workloads::Options options;
  for (const std::string_view word : split(text, ' ')) {
    if (word.empty()) continue;
    const std::size_t equals = word.find('=');
    workloads::OptionValue& value = options[std::string(word.substr(0, equals))] = true;
    if (equals != std::string_view::npos) value = option_from(word.substr(equals + 1));
  }
  return options;
}

// What the text above a table says: a title, then "NVIDIA H100; timing: graph; cache: warm; UTC: ...".
struct Caption {
  Run run;
  std::string timing = {};
  std::string cache = {};
  std::string dtype = {};

  void take_fact(std::string_view fact) {
    const std::string name = slug(fact.substr(0, fact.find(':')));
    const std::string value = shortened(trimmed(fact.substr(fact.find(':') + 1)), kLongestName);
    const std::optional<std::int64_t> percent = parsed<std::int64_t>(split(value, '%').front());
    Meta& meta = run.record.meta;
    if (name.starts_with("nvidia-") || name == "device" || name == "card" || name == "gpu") meta.device = value;
    if (name == "timing") timing = lower_case(value);
    if (name == "cuda-events") timing = "events";
    if (name == "cache") cache = lower_case(value);
    if (name == "utc" || name == "date") meta.utc = value;
    if (name.ends_with("load-before")) meta.load_before.busy_percent = percent;
    if (name.ends_with("load-after")) meta.load_after.busy_percent = percent;
    if (name.starts_with("float") || name == "bfloat16") dtype = dtype_spelt_as_ours(value);
  }

  void take_line(std::string line) {
    if (!contains(line, ";")) {
      replace_all(line, "¶", "");
      const std::string_view title = std::string_view(line).substr(std::min(line.find_first_not_of('#'), line.size()));
      if (!contains(line, "|") && !contains(line, "```")) run.title = shortened(trimmed(title), kLongestName);
      return;
    }
    replace_all(line, ". ", ";");
    if (line.ends_with('.')) line.pop_back();
    for (const std::string_view fact : split(line, ';')) take_fact(fact);
  }
};

class RowReader : public NamedCells {
 public:
  explicit RowReader(Grid& grid)
      : NamedCells(grid, {"spread", "flops", "bytes", "error", "max-abs-error", "sm-mhz", "power-w"}),
        variant_(only_column(grid, names_variant)),
        median_(only_column(grid, names_median)),
        unit_(microseconds_in_unit_of(grid.header.cells[median_], grid.header.line)) {
    grid.learn_numbers(median_);
  }

  Result result_of(const GridRow& row, const Caption& caption) {
    const std::string variant = limited(without_formula_guards(row.cells[variant_]), row.line);
    if (variant.empty()) refuse_line(row.line, "the variant is empty");
    // With neither op nor shape, nothing says that two rows did the same work, so each is its own case.
    Result result{{text(row, "suite"), text(row, "op", has("shape") ? "" : variant),
                   shape_from(text(row, "shape"), grid().numbers, row.line),
                   dtype_spelt_as_ours(text(row, "dtype", caption.dtype)), options_from(text(row, "options"))},
                  text(row, "timing", caption.timing),
                  text(row, "cache", caption.cache),
                  variant,
                  text(row, "kernel", "", kLongestRemark),
                  status_named(text(row, "status", "ok"), row.line)};
    if (result.status == workloads::Status::ok) {
      result.timing.median_us = unit_ * positive(grid().number(row, median_), "the median", row.line);
      result.timing.spread = amount(row, "spread");
      result.timing.noisy = contains(text(row, "flags"), "noisy");
      result.timing.card = {number(row, "sm-mhz"), number(row, "power-w")};
    } else {
      result.reason = text(row, "reason", "", kLongestRemark);
    }
    result.flops = amount(row, "flops");
    result.bytes = amount(row, "bytes");
    result.error = number(row, "error").value_or(kUnknownError);
    result.max_abs_error = number(row, "max-abs-error").value_or(kUnknownError);
    return result;
  }

 private:
  std::size_t variant_;
  std::size_t median_;
  double unit_;
};

}  // namespace

bool is_timings_header(const std::vector<std::string>& names) {
  return std::ranges::any_of(names, names_variant) && std::ranges::any_of(names, names_median);
}

void read_timings(Grid grid, Inputs& inputs) {
  take_exported_rates(grid, inputs);
  Caption caption{{grid.file_name}};
  for (const std::string& line : grid.caption) caption.take_line(line);
  const Meta& stated = caption.run.record.meta;

  RowReader reader(grid);
  std::vector<Run>& runs = inputs.runs;
  std::map<std::array<std::string, 3>, std::size_t> run_of;
  for (const GridRow& row : grid.rows) {
    const std::array origin{reader.text(row, "source", caption.run.title, kLongestRemark),
                            reader.text(row, "device", stated.device), reader.text(row, "utc", stated.utc)};
    const auto [place, is_new] = run_of.try_emplace(origin, runs.size());
    if (is_new) {
      Run& run = runs.emplace_back(caption.run);
      std::tie(run.title, run.record.meta.device, run.record.meta.utc) = std::tie(origin[0], origin[1], origin[2]);
    }
    Meta& meta = runs[place->second].record.meta;
    if (meta.throttled.empty()) meta.throttled = reader.text(row, "throttled");
    runs[place->second].record.rows.push_back(reader.result_of(row, caption));
  }
}

}  // namespace ridgeline::report
