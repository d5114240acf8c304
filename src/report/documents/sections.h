// What a report says of each kind of input.
#pragma once

#include <span>

#include "report/analysis.h"
#include "report/documents/document.h"

namespace ridgeline::report {

struct Detail {
  bool charts = true;
  bool brief = false;  // summaries and the main charts, without every variant's row
};

// Cards first, then runs, then provider tables.
Document document_of(const Inputs& inputs, Detail detail);

Section run_section(const Run& run, const Inputs& inputs, Detail detail);
void add_run_charts(Section& section, const Analysis& analysis, const Inputs& inputs, Detail detail);
Section provider_section(const ProviderTable& table, Detail detail);
Section fleet_section(std::span<const probe::Record> cards, bool are_probes, Detail detail);

// What every section states. An empty one is shown as not recorded.
struct Conditions {
  std::string card = {};
  std::string timing = {};
  std::string cache = {};
  std::string date = {};
  std::string other_load = {};
};
Conditions conditions_of(const Analysis& analysis);
Section section_under(std::string title, const Conditions& conditions);
// "3% busy before, and 16% busy after", or "none". Empty if neither is known.
std::string text_of(const OtherLoad& before, const OtherLoad& after);

// Past these a chart cannot be read, and only slows the page.
constexpr std::size_t kMostSectionsWithCharts = 100;
constexpr std::size_t kMostPanels = 24;
constexpr std::size_t kMostTraces = 12;
constexpr std::size_t kMostPoints = 1000;  // in a trace
constexpr std::size_t kMostBars = 48;      // in a panel

// Each adds its chart, cut to those limits, and says so if it was cut.
void add_plots(Section& section, const Heading& heading, std::vector<Plot> panels, PlotKind kind);
void add_bars(Section& section, const Heading& heading, std::vector<BarPanel> panels);

}  // namespace ridgeline::report
