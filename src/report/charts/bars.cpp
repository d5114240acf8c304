#include <algorithm>

#include "report/charts/canvas.h"
#include "report/charts/scale.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

constexpr double kBarPitch = 18;
constexpr double kCellPitch = 32;

std::string classes_of(bool is_bad) { return "bar " + colour_of(is_bad ? 1 : 0); }

void add_swatch(Canvas& canvas, std::string_view name, bool is_bad) {
  const Place at = canvas.add_to_legend(name);
  canvas.box({at.x - 8, at.y - 5, 16, 10}, classes_of(is_bad));
}

void draw_bars(Canvas& canvas, const BarPanel& panel, Box box, const Scale& scale, double label_width) {
  const Box area{box.left + label_width + 8, box.top + 30, box.width - label_width - 54,
                 kBarPitch * static_cast<double>(panel.bars.size())};
  const auto x_of = [&](double value) { return area.left + area.width * scale.share(value); };
  canvas.text({box.left, box.top + 20}, panel.title, "bold", box.width);
  canvas.x_axis(area, scale, "×", /*drop=*/14, /*gap=*/8);
  double y = area.top;
  for (const Bar& bar : panel.bars) {
    const double left = x_of(std::min(bar.value, 1.0));
    const double right = x_of(std::max(bar.value, 1.0));
    canvas.text({area.left - 8, y + 13}, bar.label, "end", label_width);
    canvas.box({left, y + 3, std::max(right - left, 1.5), kBarPitch - 6}, classes_of(bar.is_bad), bar.hover);
    canvas.text({right + 5, y + 13}, fixed(bar.value, bar.value > 0.99 && bar.value < 1 ? 3 : 2), "value");
    y += kBarPitch;
  }
  canvas.line({{x_of(1), area.top}, {x_of(1), area.bottom()}}, "axis");
}

// "fp8_fastacc" takes two lines.
void draw_column_name(Canvas& canvas, Place at, const Matrix::Column& column, double room) {
  const std::size_t gap = column.name.find('_');
  if (gap != std::string::npos) canvas.text({at.x, at.y - 14}, column.name.substr(0, gap), "bold", room);
  canvas.text(at, column.name.substr(gap + 1), "bold", room);
  canvas.text({at.x, at.y + 14}, column.unit, "faint", room);
}

}  // namespace

Chart ratio_chart(const Heading& heading, const std::vector<BarPanel>& panels) {
  double least = 0.9;
  double most = 1.1;
  double label_width = 0;
  bool any_bad = false;
  for (const BarPanel& panel : panels) {
    for (const Bar& bar : panel.bars) {
      least = std::min(least, bar.value);
      most = std::max(most, bar.value);
      label_width = std::max(label_width, std::min(width_of(bar.label), 200.0));
      any_bad = any_bad || bar.is_bad;
    }
  }
  const Scale scale = Scale::logarithmic(least, most, 2);

  Canvas canvas(heading);
  add_swatch(canvas, "speed-up", false);
  if (any_bad) add_swatch(canvas, "lost", true);
  Box band{};
  for (std::size_t i = 0; i < panels.size(); ++i) {
    const std::size_t bars = std::max(panels[i].bars.size(), panels[std::min(i + 1, panels.size() - 1)].bars.size());
    if (i % 2 == 0) band = canvas.take_band(54 + kBarPitch * static_cast<double>(bars));
    draw_bars(canvas, panels[i], Canvas::panel_in(band, i, panels.size()), scale, label_width);
  }
  return canvas.finish();
}

Chart matrix_chart(const Heading& heading, const Matrix& matrix) {
  std::vector<double> largest(matrix.columns.size());
  double name_width = 0;
  bool any_bad = false;
  for (const Matrix::Row& row : matrix.rows) {
    name_width = std::max(name_width, std::min(width_of(row.name), 200.0));
    for (std::size_t i = 0; i < row.cells.size(); ++i) {
      if (!row.cells[i]) continue;
      largest[i] = std::max(largest[i], row.cells[i]->value);
      any_bad = any_bad || row.cells[i]->is_bad;
    }
  }

  Canvas canvas(heading);
  add_swatch(canvas, "share of the column's best", false);
  if (any_bad) add_swatch(canvas, matrix.bad_meaning, true);
  const Box head = canvas.take_band(54);
  const double pitch = (head.width - name_width - 8) / static_cast<double>(matrix.columns.size());
  const auto x_of = [&](std::size_t column) {
    return head.left + name_width + 12 + pitch * static_cast<double>(column);
  };
  for (std::size_t i = 0; i < matrix.columns.size(); ++i) {
    draw_column_name(canvas, {x_of(i), head.top + 32}, matrix.columns[i], pitch);
  }
  for (const Matrix::Row& row : matrix.rows) {
    const Box band = canvas.take_band(kCellPitch);
    canvas.text({band.left, band.top + 19}, row.name, "name", name_width);
    for (std::size_t i = 0; i < row.cells.size(); ++i) {
      const std::optional<Bar>& bar = row.cells[i];
      if (!bar) {
        canvas.text({x_of(i), band.top + 19}, "–", "faint");
        continue;
      }
      canvas.box({x_of(i), band.top, pitch - 8, kCellPitch}, "paper", bar->hover);
      canvas.text({x_of(i), band.top + 14}, bar->label, bar->is_bad ? "through bold" : "through", pitch);
      canvas.box({x_of(i), band.top + 19, pitch - 8, 6}, "through track");
      canvas.box({x_of(i), band.top + 19, (pitch - 8) * bar->value / largest[i], 6},
                 "through " + classes_of(bar->is_bad));
    }
  }
  return canvas.finish();
}

}  // namespace ridgeline::report
