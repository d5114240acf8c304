// Reads back those rows of `--format csv` that have a rate and no time.
#include <algorithm>
#include <array>
#include <set>

#include "report/importers/grid.h"
#include "report/importers/spellings.h"
#include "report/reading/text_file.h"
#include "report/strings.h"
#include "runtime/collections.h"

namespace ridgeline::report {
namespace {

template <class Choices, class Name>
std::size_t position_of(NamedCells& cells, const GridRow& row, const std::string& column, const Choices& choices,
                        Name name) {
  const std::string text = cells.text(row, column);
  const auto found = std::ranges::find(choices, lower_case(text), name);
  if (found == choices.end()) refuse_line(row.line, "a card's ", column, " cannot be ", excerpt(text));
  return found - choices.begin();
}

template <class Value>
std::optional<Value> reading(NamedCells& cells, const GridRow& row, const std::string& name) {
  constexpr double kLargest = 1e9;
  if (!cells.number(row, name)) return std::nullopt;
  const double value = cells.amount(row, name);
  if (value > kLargest) refuse_line(row.line, name, " is ", value, ", above the limit of ", kLargest);
  return static_cast<Value>(value);
}

probe::Record card_from(NamedCells& cells, const GridRow& row) {
  using probe::Outcome;
  probe::Record record{.host = cells.text(row, "host", "", kLongestRemark),
                       .utc = cells.text(row, "utc"),
                       .card = {.index = reading<int>(cells, row, "card").value_or(0),
                                .name = cells.text(row, "device"),
                                .uuid = cells.text(row, "uuid"),
                                .sm_count = reading<int>(cells, row, "sm-count"),
                                .memory_mhz = reading<double>(cells, row, "memory-mhz"),
                                .memory_bus_bits = reading<int>(cells, row, "memory-bus-bits")}};
  if (cells.text(row, "verdict").empty()) return record;
  constexpr std::array kOutcomes{Outcome::bad, Outcome::not_measured, Outcome::pass};
  const std::size_t outcome = position_of(cells, row, "verdict", kOutcomes, [](Outcome one) { return name_of(one); });
  const std::string reasons = cells.text(row, "verdict-reasons", "", kLargestFile);
  record.stated_verdict = {kOutcomes.at(outcome), {reasons.empty() ? "as the CSV states" : reasons}};
  return record;
}

void add_measurement(NamedCells& cells, const GridRow& row, probe::Record& record) {
  const std::string op = lower_case(cells.text(row, "op"));
  if (op.empty() && cells.text(row, "rate").empty()) return;  // the card ran no test
  const probe::TestInfo& info =
      probe::kTests.at(position_of(cells, row, op == "matmul" ? "dtype" : "op", probe::kTests, &probe::TestInfo::name));
  const workloads::Shape shape = shape_from(cells.text(row, "shape"), cells.grid().numbers, row.line);
  probe::Measurement one{
      .test = info.test,
      .size = shape.empty() ? 0 : shape.front(),
      .status = static_cast<probe::Status>(position_of(cells, row, "status", probe::kStatusNames, std::identity())),
      .implementation = cells.text(row, "variant"),
      .sm_mhz = reading<double>(cells, row, "sm-mhz"),
      .power_w = reading<double>(cells, row, "power-w"),
      .temperature_c = reading<double>(cells, row, "temperature-c")};
  const bool is_ok = one.status == probe::Status::ok;
  (is_ok ? one.caveat : one.reason) = cells.text(row, "reason", "", kLongestRemark);
  if (is_ok) {
    const std::string unit = cells.text(row, "unit", std::string(info.unit));
    if (slug(unit) != slug(info.unit)) refuse_line(row.line, "the unit is ", excerpt(unit), ", not ", info.unit);
    if (!cells.number(row, "rate")) refuse_line(row.line, "the status is ok, but there is no rate");
    one.rate = positive(cells.amount(row, "rate"), "the rate", row.line);
  }
  if (const double percent = cells.amount(row, "percent-of-healthy"); is_ok && percent > 0) {
    if (!record.reference) record.reference = {record.card.name, "as the CSV's percentages imply"};
    record.reference->rates.try_emplace(one.test, 100 * *one.rate / percent);
  }
  record.measurements.push_back(std::move(one));
}

// A test that comes again under one origin is another card's.
void add_cards(NamedCells& cells, std::vector<GridRow> rows, std::vector<probe::Record>& records) {
  std::map<std::pair<std::string, std::string>, std::size_t> repeats;
  const auto card_of = [&](const GridRow& row) {
    std::string origin;
    for (const char* name : {"device", "host", "card", "uuid", "utc"}) {
      origin += cells.text(row, name, "", kLongestRemark) + '\n';
    }
    const std::string test = joined({cells.text(row, "op"), cells.text(row, "dtype"), cells.text(row, "shape")}, " ");
    return std::pair(origin, repeats[{origin, test}]++);
  };
  for (const std::vector<GridRow>& own : grouped_by(std::move(rows), card_of)) {
    probe::Record& record = records.emplace_back(card_from(cells, own.front()));
    for (const GridRow& row : own) add_measurement(cells, row, record);
  }
}

// The first of the sizes that varies.
void choose_axis(ProviderTable& table, std::size_t line) {
  const std::vector<std::string_view> first = split(table.rows.front().sizes[0], 'x');
  for (std::size_t axis = 0; axis < first.size(); ++axis) {
    bool varies = false;
    for (ProviderTable::Row& row : table.rows) {
      const std::vector<std::string_view> sizes = split(row.sizes[0], 'x');
      if (axis >= sizes.size() || !looks_like_number(sizes[axis])) continue;
      row.size = plausible(NumberStyle().read(sizes[axis], "a size", line), "a size", line);
      varies = varies || sizes[axis] != first[axis];
    }
    if (varies) return;
  }
}

ProviderTable provider_table_from(NamedCells& cells, const std::vector<GridRow>& rows) {
  ProviderTable table{.source = cells.grid().file_name,
                      .title = cells.text(rows[0], "op"),
                      .unit = cells.text(rows[0], "unit"),
                      .size_names = {"shape"},
                      .size_name = "size"};
  std::map<std::pair<std::string, std::string>, std::size_t> repeats;
  std::map<std::pair<std::string, std::size_t>, std::size_t> places;
  for (const GridRow& row : rows) {
    const std::string provider = cells.text(row, "variant");
    if (provider.empty()) refuse_line(row.line, "the variant is empty");
    std::string shape = cells.text(row, "shape");
    if (looks_like_number(shape)) shape = exact(cells.amount(row, "shape"));
    const std::size_t column = std::ranges::find(table.providers, provider) - table.providers.begin();
    if (column == kMostColumns) refuse_line(row.line, "there are more providers than the limit of ", kMostColumns);
    if (column == table.providers.size()) table.providers.push_back(provider);
    const auto [place, is_new] = places.try_emplace({shape, repeats[{shape, provider}]++}, table.rows.size());
    if (is_new) table.rows.push_back({{shape}, 0, {}});
    std::vector<std::optional<double>>& values = table.rows[place->second].values;
    values.resize(table.providers.size());
    if (cells.number(row, "rate")) values[column] = cells.amount(row, "rate");
  }
  for (ProviderTable::Row& row : table.rows) row.values.resize(table.providers.size());
  choose_axis(table, rows[0].line);
  return table;
}

}  // namespace

void take_exported_rates(Grid& grid, Inputs& inputs) {
  if (count_named(grid.header.cells, {"source", "median-us", "rate", "status"}) < 4) return;
  NamedCells cells(grid, {"median-us", "rate", "sm-mhz", "power-w", "temperature-c", "percent-of-healthy"});
  const auto source_of = [&](const GridRow& row) { return cells.text(row, "source", "", kLongestRemark); };
  // A source with any time is a run, in which a row without one is a fault.
  std::set<std::string> timed;
  std::set<std::string> rated;
  for (const GridRow& row : grid.rows) {
    if (!is_missing(cells.text(row, "median-us"))) {
      timed.insert(source_of(row));
    } else if (!is_missing(cells.text(row, "rate")) && cells.text(row, "timing").empty()) {
      rated.insert(source_of(row));
    }
  }

  std::map<std::string, std::vector<GridRow>> of_tools;
  std::vector<GridRow> of_providers;
  std::vector<GridRow> others;
  for (GridRow& row : grid.rows) {
    const std::string source = source_of(row);
    const bool has_times = timed.contains(source);
    if (const std::string tool = lower_case(source); !has_times && (tool == "probe" || tool == "gpubench")) {
      of_tools[tool].push_back(std::move(row));
    } else {
      (!has_times && rated.contains(source) ? of_providers : others).push_back(std::move(row));
    }
  }
  add_cards(cells, std::move(of_tools["probe"]), inputs.probes);
  add_cards(cells, std::move(of_tools["gpubench"]), inputs.gpubench_cards);
  for (const std::vector<GridRow>& rows : grouped_by(std::move(of_providers), source_of))
    inputs.provider_tables.push_back(provider_table_from(cells, rows));
  grid.rows = std::move(others);
}

}  // namespace ridgeline::report
