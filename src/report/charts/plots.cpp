#include <algorithm>
#include <cmath>
#include <map>

#include "report/charts/canvas.h"
#include "report/charts/scale.h"
#include "runtime/collections.h"

namespace ridgeline::report {
namespace {

using SeriesNumbers = std::map<std::string_view, std::size_t>;

struct Frame {
  Box area;
  Scale x;
  Scale y;

  Place at(double x_value, double y_value) const {
    return {area.left + area.width * x.share(x_value), area.bottom() - area.height * y.share(y_value)};
  }
};

std::vector<double> values_in(const Plot& plot, double Point::* coordinate) {
  std::vector<double> values;
  for (const Trace& trace : plot.traces) {
    for (const Point& point : trace.points) values.push_back(point.*coordinate);
  }
  std::ranges::sort(values);
  return values;
}

Frame line_frame(const Plot& plot, Box area) {
  const std::vector<double> sizes = values_in(plot, &Point::x);
  const bool grows_by_factors = sizes.front() > 0 && sizes[sizes.size() / 2] < 0.35 * sizes.back();
  return {area,
          grows_by_factors ? Scale::logarithmic(sizes.front(), sizes.back(), 2) : Scale::linear(sizes.back(), true),
          Scale::linear(1.02 * values_in(plot, &Point::y).back())};
}

Frame roofline_frame(const Plot& plot, Box area) {
  const std::vector<double> x = values_in(plot, &Point::x);
  const std::vector<double> y = values_in(plot, &Point::y);
  double left = x.front();
  double right = x.back();
  double bottom = y.front();
  double top = y.back();
  if (const std::optional<Roof>& roof = plot.roof) {
    const double ceiling = roof->ceiling.value_or(roof->slope * right);
    left = std::min(left, ceiling / roof->slope / 8);
    right = std::max(right, roof->ceiling ? 4 * ceiling / roof->slope : 0);
    bottom = std::min(bottom, roof->slope * left / 2);
    top = std::max(top, ceiling);
    top *= std::pow(top / bottom, 0.08);  // for the label
  }
  return {area, Scale::logarithmic(left, right, 10), Scale::logarithmic(bottom, top, 10)};
}

void draw_axes(Canvas& canvas, const Plot& plot, const Frame& frame) {
  const Box& area = frame.area;
  for (const double tick : frame.y.ticks) {
    const double y = frame.at(frame.x.most, tick).y;
    canvas.line({{area.left, y}, {area.right(), y}}, "grid");
    canvas.text({area.left - 6, y + 4}, tick_label(tick), "faint end");
  }
  canvas.x_axis(area, frame.x, "", /*drop=*/16, /*gap=*/6);
  canvas.line({{area.left, area.bottom()}, {area.right(), area.bottom()}}, "axis");
  canvas.text({area.left + area.width / 2, area.bottom() + 34}, plot.x_label, "faint middle", area.width);
}

void draw_roof(Canvas& canvas, const Roof& roof, const Frame& frame) {
  const double start = std::max(frame.x.least, frame.y.least / roof.slope);
  const double top = roof.ceiling.value_or(std::min(frame.y.most, roof.slope * frame.x.most));
  std::vector<Place> places{frame.at(start, roof.slope * start), frame.at(top / roof.slope, top)};
  if (roof.ceiling) places.push_back(frame.at(frame.x.most, top));
  canvas.line(places, "roof");
  // Above every point, since those of short or cached cases can lie over the roof.
  canvas.text({frame.area.left + 6, frame.area.top + 13}, roof.label, "name", frame.area.width - 6);
}

void draw_traces(Canvas& canvas, const Plot& plot, const Frame& frame, const SeriesNumbers& numbers, bool connect) {
  // Backwards, so that the first lies on top.
  for (auto trace = plot.traces.rbegin(); trace != plot.traces.rend(); ++trace) {
    const std::size_t series = numbers.at(trace->name);
    const auto places = transformed(trace->points, [&](const Point& point) { return frame.at(point.x, point.y); });
    if (connect) canvas.line(places, "trace " + colour_of(series));
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (trace->points[i].is_off_trend) canvas.ring(places[i]);
      canvas.marker(places[i], series, trace->points[i].hover);
    }
  }
}

SeriesNumbers draw_legend(Canvas& canvas, const std::vector<Plot>& panels, bool connect) {
  SeriesNumbers numbers;
  bool any_off_trend = false;
  for (const Plot& plot : panels) {
    for (const Trace& trace : plot.traces) {
      any_off_trend = any_off_trend || std::ranges::any_of(trace.points, &Point::is_off_trend);
      const std::size_t series = numbers.size();
      if (!numbers.emplace(trace.name, series).second) continue;
      const Place at = canvas.add_to_legend(trace.name);
      if (connect) canvas.line({{at.x - 10, at.y}, {at.x + 10, at.y}}, "trace " + colour_of(series));
      canvas.marker(at, series);
    }
  }
  if (any_off_trend) canvas.ring(canvas.add_to_legend("far off the trend"));
  return numbers;
}

}  // namespace

Chart plot_chart(const Heading& heading, const std::vector<Plot>& panels, PlotKind kind) {
  const bool is_roofline = kind == PlotKind::roofline;
  Canvas canvas(heading);
  const SeriesNumbers numbers = draw_legend(canvas, panels, !is_roofline);
  const std::size_t wide = panels.size() % 2;  // the first of an odd number has a band to itself
  Box band{};
  for (std::size_t i = 0; i < panels.size(); ++i) {
    const Plot& plot = panels[i];
    if (i < wide || (i - wide) % 2 == 0) band = canvas.take_band(panels.size() == 1 ? 340 : 280);
    const Box panel = i < wide ? band : Canvas::panel_in(band, i - wide, panels.size());
    const Box area{panel.left + 58, panel.top + 34, panel.width - 70, panel.height - 76};
    const Frame frame = is_roofline ? roofline_frame(plot, area) : line_frame(plot, area);
    canvas.text({panel.left, panel.top + 20}, plot.title, "bold", panel.width);
    canvas.upright_text({panel.left + 10, area.top + area.height / 2}, plot.y_label);
    draw_axes(canvas, plot, frame);
    if (plot.roof) draw_roof(canvas, *plot.roof, frame);
    draw_traces(canvas, plot, frame, numbers, !is_roofline);
  }
  return canvas.finish();
}

}  // namespace ridgeline::report
