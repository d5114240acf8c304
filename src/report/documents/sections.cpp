#include "report/documents/sections.h"

#include <algorithm>

namespace ridgeline::report {
namespace {

template <class Item>
bool cut_to(std::vector<Item>& items, std::size_t most) {
  if (items.size() <= most) return false;
  items.resize(most);
  return true;
}

// Keeps every nth point, and those that are off the trend.
bool thin(std::vector<Point>& points) {
  if (points.size() <= kMostPoints) return false;
  const std::size_t stride = points.size() / kMostPoints + 1;
  std::vector<Point> kept;
  for (std::size_t i = 0; i < points.size(); i += stride) {
    const std::span<Point> run = std::span(points).subspan(i, std::min(stride, points.size() - i));
    kept.push_back(std::move(*std::ranges::max_element(run, {}, &Point::is_off_trend)));
  }
  points = std::move(kept);
  return true;
}

bool is_surely_idle(const OtherLoad& load) {
  constexpr std::int64_t kDriversOwnBytes = 50'000'000;
  return load.busy_percent == 0.0 && load.processes == 0 && load.memory_bytes.value_or(0) < kDriversOwnBytes;
}

void add_chart(Section& section, Chart chart, bool was_cut) {
  section.blocks.emplace_back(std::move(chart));
  if (was_cut) section.blocks.emplace_back("That chart has room for only some of the results; the tables hold all.");
}

}  // namespace

Document document_of(const Inputs& inputs, Detail detail) {
  Document document;
  const auto add = [&](Section section) {
    document.push_back(std::move(section));
    if (detail.charts && document.size() == kMostSectionsWithCharts) {
      document.back().blocks.emplace_back("Any further sections have no charts.");
      detail.charts = false;
    }
  };
  if (!inputs.probes.empty()) add(fleet_section(inputs.probes, true, detail));
  if (!inputs.gpubench_cards.empty()) add(fleet_section(inputs.gpubench_cards, false, detail));
  for (const Run& run : inputs.runs) add(run_section(run, inputs, detail));
  for (const ProviderTable& table : inputs.provider_tables) add(provider_section(table, detail));
  return document;
}

Section section_under(std::string title, const Conditions& conditions) {
  Section section{std::move(title),
                  {{"Card", conditions.card},
                   {"Timing", conditions.timing},
                   {"Cache", conditions.cache},
                   {"Date", conditions.date},
                   {"Other load", conditions.other_load}}};
  for (auto& [name, value] : section.facts) {
    if (value.empty()) value = "not recorded";
  }
  return section;
}

std::string text_of(const OtherLoad& before, const OtherLoad& after) {
  if (before == OtherLoad{} && after == OtherLoad{}) return "";
  if (is_surely_idle(before) && is_surely_idle(after)) return "none";
  return before == after ? text_of(before) : text_of(before) + " before, and " + text_of(after) + " after";
}

void add_plots(Section& section, const Heading& heading, std::vector<Plot> panels, PlotKind kind) {
  for (Plot& plot : panels) std::erase_if(plot.traces, [](const Trace& trace) { return trace.points.empty(); });
  std::erase_if(panels, [](const Plot& plot) { return plot.traces.empty(); });
  if (panels.empty()) return;
  bool was_cut = cut_to(panels, kMostPanels);
  for (Plot& plot : panels) {
    was_cut |= cut_to(plot.traces, kMostTraces);
    for (Trace& trace : plot.traces) was_cut |= thin(trace.points);
  }
  add_chart(section, plot_chart(heading, panels, kind), was_cut);
}

void add_bars(Section& section, const Heading& heading, std::vector<BarPanel> panels) {
  if (panels.empty()) return;
  bool was_cut = cut_to(panels, kMostPanels);
  for (BarPanel& panel : panels) {
    if (panel.bars.size() > kMostBars) std::ranges::stable_sort(panel.bars, {}, &Bar::value);
    was_cut |= cut_to(panel.bars, kMostBars);
  }
  add_chart(section, ratio_chart(heading, panels), was_cut);
}

}  // namespace ridgeline::report
