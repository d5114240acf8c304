
#include <algorithm>
#include <array>
#include <cmath>

#include "report/importers/grid.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

bool has_word(const std::string& name, std::string_view words) {
  const std::string padded = '-' + slug(name) + '-';
  return std::ranges::any_of(split(words, ' '), [&](auto word) { return contains(padded, concat('-', word, '-')); });
}

// Empty if the name does not say.
std::string_view quantity_of(const std::string& name) {
  constexpr std::array<std::string_view, 13> kQuantities{"std stddev stdev noise spread",
                                                         "samples iterations calls instances count",
                                                         "tflops tflop tops",
                                                         "gflops gflop",
                                                         "flops",
                                                         "gb-s gbps gib-s bandwidth bw",
                                                         "tb-s tbps",
                                                         "bytes mb mib gb gib",
                                                         "ns",
                                                         "us",
                                                         "ms",
                                                         "sec seconds",
                                                         "time runtime latency duration elapsed"};
  const auto* const found = std::ranges::find_if(kQuantities, [&](auto words) { return has_word(name, words); });
  return found == kQuantities.end() ? "" : *found;
}

// To within the rounding of two decimals. Where a = b c, b is a quotient too, but the ratio is the one nearer 1.
bool is_quotient(const Grid& grid, std::size_t column, std::size_t above, std::size_t below) {
  constexpr std::size_t kFewestRows = 2;
  std::size_t rows = 0;
  for (const GridRow& row : grid.rows) {
    const auto is_gap = [&](std::size_t one) { return !looks_like_number(row.cells[one]); };
    if (is_gap(column) || is_gap(above) || is_gap(below)) continue;
    const double value = grid.number(row, column);
    const double divisor = grid.number(row, below);
    const double quotient = grid.number(row, above) / divisor;
    const bool agrees = std::abs(value - quotient) <= (0.002 * value) + std::min(0.005, 0.05 * value);
    if (!(agrees && std::abs(std::log(value)) < std::abs(std::log(divisor)))) return false;
    ++rows;
  }
  return rows >= kFewestRows;
}

}  // namespace

bool is_named_as_ratio(const Grid& grid, std::size_t column) {
  const std::string& name = grid.header.cells[column];
  if (contains(name, "%") || contains(lower_case(name), "speedup") ||
      has_word(name,
               "speed-up slowdown ratio ratios gain improvement relative rel vs versus percent pct efficiency diff")) {
    return true;
  }
  const auto is_column = [&](std::string_view part) { return count_named(grid.header.cells, {slug(part)}) > 0; };
  const std::vector<std::string_view> parts = split(name, '/');
  return parts.size() == 2 && std::ranges::all_of(parts, is_column);
}

bool holds_ratios(const Grid& grid, std::size_t column, std::span<const std::size_t> earlier) {
  constexpr std::size_t kMostTried = 16;
  earlier = earlier.first(std::min(earlier.size(), kMostTried));
  return std::ranges::any_of(earlier, [&](std::size_t above) {
    return std::ranges::any_of(
        earlier, [&](std::size_t below) { return above != below && is_quotient(grid, column, above, below); });
  });
}

void require_one_quantity(const Grid& grid, std::span<const std::size_t> columns) {
  const std::string* first = nullptr;
  for (const std::size_t column : columns) {
    const std::string& name = grid.header.cells[column];
    if (quantity_of(name).empty()) continue;
    if (first == nullptr) first = &name;
    if (quantity_of(name) == quantity_of(*first)) continue;
    refuse_line(grid.header.line, excerpt(*first), " and ", excerpt(name), " measure different things, so this is no ",
                "table of perf_report; keep the columns of one unit, or give a table with a variant and a median");
  }
}

}  // namespace ridgeline::report
