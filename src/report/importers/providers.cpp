// The tables that Triton's perf_report prints or saves: size columns, then a column for each provider.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "report/importers/grid.h"
#include "report/reading/refusal.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

using Columns = std::vector<std::size_t>;

bool is_unnamed(const std::string& name) { return name.empty() || name.starts_with("Unnamed: ") || name == "index"; }

bool holds_words(const Grid& grid, std::size_t column) {
  const auto is_number = [&](const GridRow& row) { return looks_like_number(row.cells[column]); };
  const auto is_gap = [&](const GridRow& row) { return is_missing(row.cells[column]); };
  return std::ranges::none_of(grid.rows, is_number) && !std::ranges::all_of(grid.rows, is_gap);
}

bool holds_whole_numbers(const Grid& grid, std::size_t column) {
  const auto is_number = [&](const GridRow& row) { return looks_like_number(row.cells[column]); };
  const auto has_fraction = [&](const GridRow& row) {
    return is_number(row) && std::fmod(grid.number(row, column), 1) != 0;
  };
  return std::ranges::any_of(grid.rows, is_number) && std::ranges::none_of(grid.rows, has_fraction);
}

bool varies(const Grid& grid, std::size_t column) {
  return std::ranges::any_of(grid.rows,
                             [&](const GridRow& row) { return row.cells[column] != grid.rows[0].cells[column]; });
}

bool same_cells(const Grid& grid, std::size_t a, std::size_t b) {
  return std::ranges::all_of(grid.rows, [&](const GridRow& row) { return row.cells[a] == row.cells[b]; });
}

bool is_named_as_size(const std::string& name) {
  constexpr std::array<std::string_view, 13> kWords{"size", "batch", "head", "dim",    "len",    "ctx",  "seq",
                                                    "rows", "cols",  "num",  "tokens", "hidden", "width"};
  const std::string lower = lower_case(name);
  return name.size() <= 2 || std::ranges::any_of(kWords, [&](std::string_view word) { return contains(lower, word); });
}

struct Roles {
  Columns sizes;
  Columns providers;
  Columns ratios;
};

// pandas saves its index under no name. It holds the sizes if nothing else does, unless it only counts the rows.
bool has_sizes_for_index(const Grid& grid) {
  const auto is_past_the_rows = [&](const GridRow& row) {
    return parsed<std::int64_t>(row.cells[0]) >= static_cast<std::int64_t>(grid.rows.size() + 1);
  };
  return is_unnamed(grid.header.cells[0]) && std::ranges::any_of(grid.rows, is_past_the_rows);
}

// A table of nothing but ratios is one of values like any other.
void set_ratios_apart(const Grid& grid, Roles& roles) {
  const Columns all = std::exchange(roles.providers, {});
  for (const std::size_t one : all) {
    const bool is_ratio = is_named_as_ratio(grid, one) || holds_ratios(grid, one, roles.providers);
    (is_ratio ? roles.ratios : roles.providers).push_back(one);
  }
  if (roles.providers.empty()) std::swap(roles.providers, roles.ratios);
}

// Values that were rounded are whole too, so a further size must also look like one. Words, such as True, are sizes
// where they stand before the values, and remarks after them.
Roles roles_of(Grid& grid, const Columns& named) {
  Roles roles;
  Columns& sizes = roles.sizes;
  Columns& providers = roles.providers;
  for (const std::size_t one : named) {
    if (holds_words(grid, one)) {
      if (providers.empty()) sizes.push_back(one);
      continue;
    }
    const bool repeats =
        grid.rows.size() > 1 && (!varies(grid, one) || (!sizes.empty() && same_cells(grid, one, sizes[0])));
    const bool looks_like_size = one == named[0] || repeats || is_named_as_size(grid.header.cells[one]);
    const bool follows_values = !providers.empty() && is_named_as_ratio(grid, one);
    (looks_like_size && !follows_values && holds_whole_numbers(grid, one) ? sizes : providers).push_back(one);
  }
  if (sizes.empty() && has_sizes_for_index(grid)) {
    grid.header.cells[0] = "index";
    sizes = {0};
  }
  if (sizes.empty() && !providers.empty()) {
    auto first = std::ranges::find_if(providers, [&](std::size_t one) { return holds_whole_numbers(grid, one); });
    if (first == providers.end()) first = providers.begin();
    sizes = {*first};
    providers.erase(first);
  }
  if (providers.empty() && sizes.size() > 1) {
    providers = {sizes.back()};
    sizes.pop_back();
  }
  if (providers.empty()) refuse_line(grid.header.line, "a table needs a column of sizes and one of values");
  set_ratios_apart(grid, roles);
  require_one_quantity(grid, providers);
  return roles;
}

// Newer Triton heads each column as "cuBLAS (TFLOPS)".
void separate_unit(ProviderTable& table) {
  const std::string& first = table.providers.front();
  const std::size_t bracket = first.rfind(" (");
  if (bracket == std::string::npos || !first.ends_with(')')) return;
  const std::string suffix = first.substr(bracket);
  if (!std::ranges::all_of(table.providers, [&](const std::string& name) { return name.ends_with(suffix); })) return;
  table.unit = suffix.substr(2, suffix.size() - 3);
  for (std::string& name : table.providers) name.resize(name.size() - suffix.size());
}

Columns named_columns(Grid& grid) {
  Columns named;
  for (std::size_t i = 0; i < grid.header.cells.size(); ++i) {
    const std::string& name = grid.header.cells[i];
    if (is_unnamed(name)) continue;
    if (std::ranges::count(grid.header.cells, name) > 1) {
      refuse_line(grid.header.line, "two columns are named ", excerpt(name));
    }
    named.push_back(i);
    grid.learn_numbers(i);
  }
  return named;
}

}  // namespace

void read_providers(Grid grid, Inputs& inputs) {
  const auto [sizes, providers, ratios] = roles_of(grid, named_columns(grid));
  const auto axis = std::ranges::find_if(
      sizes, [&](std::size_t column) { return !holds_words(grid, column) && varies(grid, column); });
  const std::size_t x = axis != sizes.end() ? *axis : sizes[0];

  ProviderTable table{grid.file_name};
  if (const std::string_view title = grid.caption.empty() ? "" : trimmed(grid.caption.back()); title.ends_with(':')) {
    table.title = shortened(title.substr(0, title.size() - 1), kLongestName);
  }
  for (const std::size_t column : sizes) {
    table.size_names.push_back(grid.header.cells[column]);
    if (same_cells(grid, column, x)) table.size_name = joined({table.size_name, table.size_names.back()}, " = ");
  }
  for (const std::size_t column : providers) table.providers.push_back(grid.header.cells[column]);
  for (const std::size_t column : ratios) table.ratios.push_back(grid.header.cells[column]);
  separate_unit(table);

  std::vector<bool> is_word(grid.header.cells.size());
  for (const std::size_t column : sizes) is_word[column] = holds_words(grid, column);
  for (const GridRow& row : grid.rows) {
    ProviderTable::Row& out = table.rows.emplace_back();
    out.size = plausible(grid.number(row, x), "the size", row.line);
    for (const std::size_t column : sizes) {
      out.sizes.push_back(is_word[column] ? limited(row.cells[column], row.line) : exact(grid.number(row, column)));
    }
    for (const std::size_t column : providers) {
      out.values.emplace_back();
      if (!is_missing(row.cells[column])) out.values.back() = plausible(grid.number(row, column), "a value", row.line);
    }
  }
  inputs.provider_tables.push_back(std::move(table));
}

}  // namespace ridgeline::report
