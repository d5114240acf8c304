#include "report/charts/canvas.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "report/strings.h"

namespace ridgeline::report {
namespace {

constexpr double kCharacterWidth = 6.7;
constexpr double kPanelGap = 24;
constexpr std::size_t kColours = 7;

std::string coordinate(double value) {
  std::string text = fixed(value, 1);
  if (text.ends_with(".0")) text.resize(text.size() - 2);
  return text;
}

std::string pair_of(Place at) { return coordinate(at.x) + ' ' + coordinate(at.y); }

std::string title_element(std::string_view hover) {
  return hover.empty() ? "" : "<title>" + markup_escaped(hover) + "</title>";
}

std::string element(std::string_view name, std::string_view classes, std::string_view attributes,
                    std::string_view content = "") {
  const std::string start = fmt::format(R"(<{} class="{}" {})", name, classes, attributes);
  return content.empty() ? start + "/>\n" : fmt::format("{}>{}</{}>\n", start, content, name);
}

}  // namespace

// The colours are Okabe and Ito's, which stay apart under the common kinds of colour blindness.
std::string_view chart_style() {
  return R"(.chart{--paper:#fff;--ink:#1f2328;--faint:#59636e;--grid:#e4e8ec;
--c0:#0072b2;--c1:#d55e00;--c2:#009e73;--c3:#cc79a7;--c4:#e69f00;--c5:#56b4e9;--c6:#777;
font:12px -apple-system,"Segoe UI",Helvetica,Arial,"Liberation Sans",sans-serif}
@media(prefers-color-scheme:dark){.chart{--paper:#0d1117;--ink:#e6edf3;--faint:#9ba5b0;--grid:#262d36;
--c0:#56b4e9;--c1:#f08236;--c2:#1fbf92;--c4:#f0e442;--c5:#3f83d6;--c6:#aaa}}
.chart .c0{color:var(--c0)}.chart .c1{color:var(--c1)}.chart .c2{color:var(--c2)}.chart .c3{color:var(--c3)}
.chart .c4{color:var(--c4)}.chart .c5{color:var(--c5)}.chart .c6{color:var(--c6)}
.chart text{fill:var(--ink)}.chart .faint{fill:var(--faint)}.chart .bold{font-weight:600}.chart .large{font-size:16px}
.chart .middle{text-anchor:middle}.chart .end{text-anchor:end}.chart .through{pointer-events:none}
.chart .paper{fill:var(--paper)}.chart .track{fill:var(--grid)}.chart .bar{fill:currentColor}
.chart .grid{stroke:var(--grid)}.chart .axis{stroke:var(--faint)}
.chart .trace{fill:none;stroke:currentColor;stroke-width:1.8;stroke-linejoin:round}
.chart .roof{fill:none;stroke:var(--ink);stroke-width:1.3;stroke-dasharray:6 3}
.chart .ring{fill:none;stroke:var(--ink);stroke-width:1.1}
.chart .mark{fill:currentColor;stroke:transparent;stroke-width:6}
.chart .mark:hover{stroke:currentColor}.chart .bar:hover{opacity:.7}
)";
}

std::string svg_file(const Chart& chart) {
  std::string text = chart.svg;
  return text.insert(text.find('\n') + 1, std::string("<style>\n").append(chart_style()).append("</style>\n"));
}

std::string markup_escaped(std::string_view text) {
  std::string escaped = printable(text);
  if (escaped.find_first_of("&<>\"'") == std::string::npos) return escaped;
  replace_all(escaped, "&", "&amp;");
  replace_all(escaped, "<", "&lt;");
  replace_all(escaped, ">", "&gt;");
  replace_all(escaped, "\"", "&quot;");
  replace_all(escaped, "'", "&#39;");
  return escaped;
}

double width_of(std::string_view text) { return kCharacterWidth * static_cast<double>(character_count(text)); }

std::string colour_of(std::size_t series) { return 'c' + std::to_string(series % kColours); }

Canvas::Canvas(const Heading& heading) : heading_(heading), top_(58) {
  text({kMargin, 30}, heading.title, "large bold", 0.75 * kWidth);
  text({kMargin, 49}, heading.subtitle, "faint");
}

void Canvas::text(Place at, std::string_view text, std::string_view classes, double room) {
  if (text.empty()) return;
  const std::string shown = shortened(text, std::lround(room / kCharacterWidth));
  body_ += element("text", classes, fmt::format(R"(x="{}" y="{}")", coordinate(at.x), coordinate(at.y)),
                   markup_escaped(shown) + title_element(shown == text ? "" : text));
}

void Canvas::upright_text(Place centre, std::string_view text) {
  body_ += element("text", "faint middle", fmt::format(R"x(transform="translate({}) rotate(-90)")x", pair_of(centre)),
                   markup_escaped(shortened(text, 36)));
}

void Canvas::line(const std::vector<Place>& places, std::string_view classes) {
  std::string path;
  for (const Place place : places) path += (path.empty() ? 'M' : 'L') + pair_of(place);
  body_ += element("path", classes, fmt::format(R"(d="{}")", path));
}

void Canvas::box(Box box, std::string_view classes, std::string_view hover) {
  const std::string attributes = fmt::format(R"(x="{}" y="{}" width="{}" height="{}")", coordinate(box.left),
                                             coordinate(box.top), coordinate(box.width), coordinate(box.height));
  body_ += element("rect", classes, attributes, title_element(hover));
}

void Canvas::marker(Place at, std::size_t series, std::string_view hover) {
  constexpr std::array kShapes{"m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0z", "m-2.6-2.6h5.2v5.2h-5.2z", "m0-3.8l3.6 6.4h-7.2z",
                               "m0-3.8l3.8 3.8l-3.8 3.8l-3.8-3.8z", "m0 3.8l3.6-6.4h-7.2z"};
  body_ += element("path", "mark " + colour_of(series),
                   fmt::format(R"(d="M{}{}")", pair_of(at), kShapes.at(series % kShapes.size())), title_element(hover));
}

void Canvas::ring(Place at) {
  body_ += element("circle", "ring", fmt::format(R"(cx="{}" cy="{}" r="6.5")", coordinate(at.x), coordinate(at.y)));
}

void Canvas::x_axis(Box area, const Scale& scale, std::string_view unit, double drop, double gap) {
  double free_from = 0;
  for (const double tick : scale.ticks) {
    const double x = area.left + area.width * scale.share(tick);
    line({{x, area.top}, {x, area.bottom()}}, "grid");
    const std::string label = tick_label(tick).append(unit);
    if (x - width_of(label) / 2 < free_from) continue;
    text({x, area.bottom() + drop}, label, "faint middle");
    free_from = x + width_of(label) / 2 + gap;
  }
}

Place Canvas::add_to_legend(std::string_view name) {
  constexpr double kLongest = 260;
  const double width = 44 + std::min(width_of(name), kLongest);
  if (legend_x_ + width > kWidth) {
    legend_x_ = kMargin;
    top_ += 20;
  }
  const Place symbol{legend_x_ + 10, top_ - 8};
  text({legend_x_ + 26, top_ - 4}, name, "name", kLongest);
  legend_x_ += width;
  return symbol;
}

Box Canvas::take_band(double height) {
  top_ += height;
  return {kMargin, top_ - height, kWidth - 2 * kMargin, height};
}

Box Canvas::panel_in(Box band, std::size_t index, std::size_t count) {
  if (count == 1) return band;
  band.width = (band.width - kPanelGap) / 2;
  if (index % 2 == 1) band.left += band.width + kPanelGap;
  return band;
}

Chart Canvas::finish() {
  const std::string size = fmt::format(R"(width="{}" height="{}")", coordinate(kWidth), coordinate(top_ + 10));
  const std::string attributes =
      fmt::format(R"(xmlns="http://www.w3.org/2000/svg" {} viewBox="0 0 {}" role="img" aria-label="{}")", size,
                  pair_of({kWidth, top_ + 10}), markup_escaped(heading_.title));
  return {heading_.name, heading_.title,
          element("svg", "chart", attributes, '\n' + element("rect", "paper", size) + body_)};
}

}  // namespace ridgeline::report
