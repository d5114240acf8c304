#include <algorithm>

#include "report/documents/sections.h"
#include "report/statistics.h"
#include "report/strings.h"
#include "runtime/collections.h"

namespace ridgeline::report {
namespace {

// "Triton [FP8]" and "Triton [FP16]" do different work.
std::string dtype_in(const std::string& provider) {
  const std::string words = slug(provider);
  for (const std::string_view word : split(words, '-')) {
    const bool has_width = !word.empty() && is_digit(word.back());
    for (const std::string_view kind : {"fp", "bf", "tf", "int", "float", "bfloat", "mxfp", "nvfp", "e4m", "e5m"}) {
      if (has_width && word.starts_with(kind)) return std::string(word);
    }
  }
  return "";
}

// Of the providers with this one's dtype: the first that is a vendor's library or torch, else the first.
std::size_t reference_for(const std::string& name, const std::vector<std::string>& providers) {
  const auto rank = [dtype = dtype_in(name)](const std::string& other) {
    const std::string lower = lower_case(other);
    return std::pair(dtype_in(other) != dtype, !contains(lower, "blas") && !contains(lower, "torch"));
  };
  return std::ranges::min_element(providers, {}, rank) - providers.begin();
}

// Without a unit a ratio cannot be called a speed-up, so it is left as a ratio.
Table ratio_table(const ProviderTable& table) {
  Table ratios{"", {"ratio of values", "over", "sizes", "geomean", "under 1", "least", "at"}, "llrrrrl"};
  for (std::size_t provider = 0; provider < table.providers.size(); ++provider) {
    const std::string& name = table.providers[provider];
    const std::size_t first = reference_for(name, table.providers);
    std::vector<std::pair<double, double>> by_size;
    for (const ProviderTable::Row& row : table.rows) {
      if (first == provider || !(row.values[first] > 0.0 && row.values[provider] > 0.0)) continue;
      by_size.emplace_back(*row.values[provider] / *row.values[first], row.size);
    }
    if (by_size.empty()) continue;
    const auto [least, size] = std::ranges::min(by_size);
    const std::vector<double> values = transformed(by_size, &std::pair<double, double>::first);
    const auto under_one = std::ranges::count_if(values, [](double ratio) { return ratio < 1; });
    ratios.rows.push_back({name, table.providers[first], std::to_string(values.size()),
                           fixed(geometric_mean(values), 3), std::to_string(under_one), fixed(least, 3), exact(size)});
  }
  return ratios;
}

}  // namespace

Section provider_section(const ProviderTable& table, Detail detail) {
  Section section = section_under(joined({table.source, table.title}, ": "), {});
  section.facts.emplace_back("Unit", table.unit.empty() ? "not recorded" : table.unit);
  if (!table.ratios.empty()) section.facts.emplace_back("Left out as ratios", joined(table.ratios, ", "));
  section.add(ratio_table(table));

  Table values{"Every size", table.size_names,
               std::string(table.size_names.size() + table.providers.size(), 'r') + 'l'};
  values.folded = true;
  values.header.insert(values.header.end(), table.providers.begin(), table.providers.end());
  values.header.emplace_back("notes");
  for (const ProviderTable::Row& row : table.rows) {
    values.rows.push_back(row.sizes);
    values.rows.back().resize(values.header.size());
  }
  Plot plot{"", table.size_name, table.unit.empty() ? "value (the table names no unit)" : table.unit};
  for (std::size_t provider = 0; provider < table.providers.size(); ++provider) {
    const std::string& name = table.providers[provider];
    const std::vector<double> distances = off_trend(table, provider);
    Trace& trace = plot.traces.emplace_back(Trace{name});
    for (std::size_t i = 0; i < table.rows.size(); ++i) {
      const std::optional<double> value = table.rows[i].values[provider];
      Cells& cells = values.rows[i];
      cells[table.size_names.size() + provider] = value ? figure(*value) : "-";
      const std::string note = trend_note(distances[i]);
      if (!note.empty()) cells.back() = joined({cells.back(), "OFF TREND: " + name + " is " + note}, "; ");
      if (!value || !detail.charts) continue;
      const std::string hover =
          name + " at " + exact(table.rows[i].size) + ": " + joined({exact(*value), table.unit}, " ");
      trace.points.push_back({table.rows[i].size, *value, joined({hover, note}, ", "), !note.empty()});
    }
    std::ranges::stable_sort(trace.points, {}, &Point::x);
  }
  add_plots(section, {"values", table.title.empty() ? table.source : table.title, "A table of Triton's perf_report"},
            {plot}, PlotKind::lines);
  section.add(std::move(values));
  return section;
}

}  // namespace ridgeline::report
