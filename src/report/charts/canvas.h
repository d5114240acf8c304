// Writes SVG elements. Colours and fonts come from the classes of chart_style().
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "report/charts/charts.h"
#include "report/charts/scale.h"

namespace ridgeline::report {

struct Place {
  double x;
  double y;
};

struct Box {
  double left;
  double top;
  double width;
  double height;

  double right() const { return left + width; }
  double bottom() const { return top + height; }
};

// Of a text at the usual size, as near as can be told without its font.
double width_of(std::string_view text);
// The class that colours the nth series.
std::string colour_of(std::size_t series);

class Canvas {
 public:
  static constexpr double kWidth = 880;
  static constexpr double kMargin = 20;

  // Starts with the title, and leaves top() under it.
  explicit Canvas(const Heading& heading);

  // Cut to `room`, with the whole under the pointer.
  void text(Place at, std::string_view text, std::string_view classes, double room = kWidth);
  void upright_text(Place centre, std::string_view text);
  void line(const std::vector<Place>& places, std::string_view classes);
  void box(Box box, std::string_view classes, std::string_view hover = {});
  // Each series has its own shape, so that colour is never the only difference.
  void marker(Place at, std::size_t series, std::string_view hover = {});
  void ring(Place at);

  // A grid line at each tick, and under it a label wherever that is `gap` clear of the one before.
  void x_axis(Box area, const Scale& scale, std::string_view unit, double drop, double gap);

  // Makes room in the legend, and returns where the entry's symbol goes.
  Place add_to_legend(std::string_view name);

  // Takes a band of that height from the space below what is drawn so far.
  Box take_band(double height);
  // The nth of `count` panels, which stand two in a band.
  static Box panel_in(Box band, std::size_t index, std::size_t count);

  Chart finish();

 private:
  Heading heading_;
  std::string body_;
  double top_ = 0;
  double legend_x_ = kWidth;
};

}  // namespace ridgeline::report
