// A table that was found in a text, and the readers of each kind. All throw BadLine.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "report/inputs.h"
#include "report/reading/numbers.h"
#include "report/reading/refusal.h"

namespace ridgeline::report {

constexpr std::size_t kMostColumns = 200;

struct GridRow {
  std::size_t line;
  std::vector<std::string> cells;
};

struct Grid {
  std::string file_name;
  std::vector<std::string> caption;  // the last lines of text above it
  GridRow header;
  std::vector<GridRow> rows = {};  // each as wide as the header
  NumberStyle numbers = NumberStyle();
  bool ends_without_newline = false;

  // The column whose name has that slug.
  std::optional<std::size_t> column(std::string_view name) const;
  double number(const GridRow& row, std::size_t column) const {
    return numbers.read(row.cells[column], header.cells[column], row.line);
  }
  void learn_numbers(std::size_t column) {
    for (const GridRow& row : rows) numbers.learn(row.cells[column], row.line);
  }
};

// A grid's cells by the slug of their column, which need not be there.
class NamedCells {
 public:
  // `numeric` are the columns that show the table's decimal mark.
  NamedCells(Grid& grid, std::initializer_list<const char*> numeric);

  const Grid& grid() const { return grid_; }
  bool has(const std::string& name) { return column(name).has_value(); }
  void require(std::initializer_list<const char*> names, std::string_view table);

  std::string text(const GridRow& row, const std::string& name, const std::string& otherwise = "",
                   std::size_t longest = kLongestName);
  std::optional<double> number(const GridRow& row, const std::string& name);
  // A measurement; zero if there is none.
  double amount(const GridRow& row, const std::string& name);

 private:
  std::optional<std::size_t> column(const std::string& name);

  const Grid& grid_;
  std::map<std::string, std::optional<std::size_t>> columns_;
};

// How many of the slugs are among the names.
std::size_t count_named(const std::vector<std::string>& names, std::initializer_list<std::string_view> slugs);

// triton_kernels' x, flops, bytes and time_ns.
bool is_roofline_header(const std::vector<std::string>& names);
void read_roofline(Grid grid, Inputs& inputs);

// A variant and a median, with or without an op, a shape, a dtype and more.
bool is_timings_header(const std::vector<std::string>& names);
void read_timings(Grid grid, Inputs& inputs);
// `--format csv` also has rows with a rate and no time: those of cards and of perf_report. They leave the grid.
void take_exported_rates(Grid& grid, Inputs& inputs);

bool is_cutlass_header(const std::vector<std::string>& names);
void read_cutlass(Grid grid, Inputs& inputs);

bool is_liger_header(const std::vector<std::string>& names);
void read_liger(Grid grid, Inputs& inputs);

void read_providers(Grid grid, Inputs& inputs);

// How pandas and spreadsheets show that there is no value.
bool is_missing(std::string_view cell);

// These tell the providers of a perf_report table from columns that cannot be set beside them.
// "Speedup", "ratio (%)", "A vs B", or "A/B" where those are columns too.
bool is_named_as_ratio(const Grid& grid, std::size_t column);

// Whether its values are those of one of the `earlier` columns over another's.
bool holds_ratios(const Grid& grid, std::size_t column, std::span<const std::size_t> earlier);

// Throws BadLine if the names show that two of the columns measure different things, such as a time and a rate.
void require_one_quantity(const Grid& grid, std::span<const std::size_t> columns);

}  // namespace ridgeline::report
