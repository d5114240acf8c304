#include <fmt/format.h>

#include <algorithm>

#include "report/cards.h"
#include "report/documents/sections.h"
#include "report/strings.h"
#include "runtime/collections.h"

namespace ridgeline::report {
namespace {

using workloads::Result;

// So that a chart says enough when it is shown alone.
std::string subtitle_of(const Analysis& analysis) {
  const Conditions conditions = conditions_of(analysis);
  return joined({conditions.card, conditions.timing.empty() ? "" : conditions.timing + " timing",
                 conditions.cache.empty() ? "" : conditions.cache + " cache", conditions.date.substr(0, 10)},
                ", ");
}

Point point_of(const Analysis& analysis, const Result& row, double x, double y) {
  const std::string time = fmt::format("{}: {} us", joined({row.variant, workloads::text_of(row.which.shape)}, " "),
                                       exact(row.timing.median_us));
  const double distance = analysis.off_trend(row);
  return {x, y, joined({time, text_of(rate_of(row)), trend_note(distance)}, ", "), distance != 1};
}

std::vector<Plot> sweep_panels(const Analysis& analysis) {
  std::vector<Plot> panels;
  for (const Sweep& sweep : analysis.sweeps) {
    const std::string unit(rate_unit_of(sweep.first()));
    Plot& plot = panels.emplace_back(Plot{joined({analysis.label(sweep.first()), sweep.fixed}, "; "), sweep.axis_name,
                                          unit.empty() ? "time us" : unit});
    for (const Curve& curve : sweep.curves) {
      Trace& trace = plot.traces.emplace_back(Trace{curve[0]->variant});
      for (const Result* row : curve) {
        if (rate_unit_of(*row) != unit) continue;
        const double y = unit.empty() ? row->timing.median_us : rate_of(*row).value;
        trace.points.push_back(point_of(analysis, *row, static_cast<double>(row->which.shape[sweep.axis]), y));
      }
    }
  }
  return panels;
}

std::vector<BarPanel> speed_up_panels(const Analysis& analysis, bool with_sweeps) {
  std::vector<BarPanel> panels;
  for (const Group& group : analysis.groups) {
    const Result& first = *group.worst.row;
    if (!with_sweeps && analysis.is_in_sweep(first)) continue;
    BarPanel& panel =
        panels.emplace_back(BarPanel{summary_cells(group, analysis.label(first)).front() + ", over " + group.baseline});
    for (const Match& match : group.matches) {
      const auto time_of = [](const Result* row) { return row->variant + ' ' + exact(row->timing.median_us) + " us"; };
      const std::string shape = workloads::text_of(match.row->which.shape);
      const std::string hover = fmt::format("{}: {:.3f}, {} against {}", shape, match.speed_up(), time_of(match.row),
                                            time_of(match.baseline));
      panel.bars.push_back({shape, match.speed_up(), hover, match.lost()});
    }
  }
  return panels;
}

Roof roof_for(const Roofs& roofs, const Result& row) {
  Roof roof{roofs.gb_per_s / 1e3, "roofs: DRAM " + figure(roofs.gb_per_s) + " GB/s"};
  const std::optional<probe::Test> precision = precision_of(row.which);
  if (precision && roofs.tflop_per_s.contains(*precision)) {
    roof.ceiling = roofs.tflop_per_s.at(*precision);
    const probe::TestInfo& info = probe::info_of(*precision);
    roof.label += fmt::format(", {} {} {}", split(info.name, '_')[0], figure(*roof.ceiling), info.unit);
  }
  return roof;
}

// Ops share a panel where they share a roof and a way of timing.
std::vector<Plot> roofline_panels(const Analysis& analysis, const std::optional<Roofs>& roofs) {
  const auto title_of = [&](const Result* row) {
    return joined(
        {row->which.dtype, row->which.has_option("fast_accumulation") ? "fast accumulation" : "",
         analysis.timing_modes.size() > 1 ? row->timing_mode : "", analysis.cache_states.size() > 1 ? row->cache : ""},
        ", ");
  };
  const auto mark_of = [&](const Result* row) {
    Point point = point_of(analysis, *row, row->flops / row->bytes, rate_of(*row).value);
    point.hover = row->which.op + ", " + point.hover + ", " + figure(point.x) + " operations a byte";
    return point;
  };
  std::vector<const Result*> shown;
  for (const Result& row : analysis.run.record.rows) {
    if (row.status != workloads::Status::ok || row.flops == 0 || row.bytes == 0) continue;
    if (row.variant != workloads::kCopyVariant) shown.push_back(&row);
  }
  return transformed(grouped_by(shown, title_of), [&](const std::vector<const Result*>& rows) {
    Plot plot{title_of(rows[0]), "operations a byte", std::string(rate_unit_of(*rows[0]))};
    if (roofs) plot.roof = roof_for(*roofs, *rows[0]);
    for (const auto& own : grouped_by(rows, &Result::variant))
      plot.traces.push_back({own[0]->variant, transformed(own, mark_of)});
    return plot;
  });
}

void add_roofline(Section& section, const Analysis& analysis, const Inputs& inputs) {
  const std::string& card = analysis.run.record.meta.device;
  const std::optional<Roofs> roofs = roofs_of(card, inputs);
  const std::string origin = roofs          ? "roofs from " + roofs->origin
                             : card.empty() ? "no roofs, since the file names no card; --card does"
                                            : "no roofs, since this model has no peak rates here; add its probe file";
  add_plots(section, {"roofline", "Roofline", joined({subtitle_of(analysis), origin}, "; ")},
            roofline_panels(analysis, roofs), PlotKind::roofline);
}

}  // namespace

void add_run_charts(Section& section, const Analysis& analysis, const Inputs& inputs, Detail detail) {
  const std::string subtitle = subtitle_of(analysis);
  const bool has_rates = !analysis.sweeps.empty() && !rate_unit_of(analysis.sweeps[0].first()).empty();
  add_plots(section, {"rates", has_rates ? "Rate against size" : "Time against size", subtitle}, sweep_panels(analysis),
            PlotKind::lines);
  add_bars(section, {"speed-ups", "Speed-up", subtitle}, speed_up_panels(analysis, !detail.brief));
  // Without a peer, the roofs are the only yardstick.
  const bool has_peer = std::ranges::any_of(analysis.groups, [](const Group& group) { return group.worst.has_peer(); });
  if (!detail.brief || !has_peer) add_roofline(section, analysis, inputs);
}

}  // namespace ridgeline::report
