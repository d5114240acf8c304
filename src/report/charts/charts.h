// Charts as SVG. They know nothing of results. Every mark has a `hover` text, which shows under the pointer.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::report {

struct Chart {
  std::string name;  // for its file
  std::string title;
  std::string svg;  // one element, which needs chart_style()
};

// CSS for light and dark.
std::string_view chart_style();
// The chart with its style, as a file.
std::string svg_file(const Chart& chart);
// For HTML and SVG, in text and in quoted attributes.
std::string markup_escaped(std::string_view text);

struct Heading {
  std::string name;
  std::string title;
  std::string subtitle;
};

struct Point {
  double x;
  double y;
  std::string hover;
  bool is_off_trend = false;
};

// Traces of one name share their colour and marker in every panel.
struct Trace {
  std::string name;
  std::vector<Point> points = {};
};

struct Roof {
  double slope;
  std::string label;
  std::optional<double> ceiling = {};
};

struct Plot {
  std::string title;
  std::string x_label;
  std::string y_label;
  std::vector<Trace> traces = {};
  std::optional<Roof> roof = {};
};

// Lines over a linear y axis from zero, whose x axis is logarithmic where the sizes grow by factors; or marks and
// roofs over two logarithmic axes.
enum class PlotKind : std::uint8_t { lines, roofline };
Chart plot_chart(const Heading& heading, const std::vector<Plot>& panels, PlotKind kind);

struct Bar {
  std::string label;
  double value;
  std::string hover;
  bool is_bad = false;
};

struct BarPanel {
  std::string title;
  std::vector<Bar> bars = {};
};

// Bars from 1, on one logarithmic scale.
Chart ratio_chart(const Heading& heading, const std::vector<BarPanel>& panels);

struct Matrix {
  struct Column {
    std::string name;
    std::string unit;
  };
  struct Row {
    std::string name;
    std::vector<std::optional<Bar>> cells = {};
  };

  std::string bad_meaning;
  std::vector<Column> columns = {};
  std::vector<Row> rows = {};
};

// A bar in each cell, as long as its share of the column's largest.
Chart matrix_chart(const Heading& heading, const Matrix& matrix);

}  // namespace ridgeline::report
