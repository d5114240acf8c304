#include "harness/workloads/selection.h"

#include <algorithm>
#include <charconv>
#include <iterator>
#include <ranges>

#include "harness/workloads/choices.h"
#include "runtime/collections.h"

namespace ridgeline::workloads {
namespace {

struct Chosen {
  const Suite* suite;
  const Series* series;
  const Benchmark* benchmark;
};

template <class Item>
void add_once(std::vector<Item>& items, const Item& item) {
  if (std::ranges::count(items, item) == 0) items.push_back(item);
}

// A suite by its name, else the op's share of the first suite that has it.
std::vector<Chosen> series_named(const Catalog& catalog, const std::string& name) {
  const bool is_suite = std::ranges::find(catalog.suites, name, &Suite::name) != catalog.suites.end();
  std::vector<Chosen> chosen;
  for (const Suite& suite : catalog.suites) {
    for (const Series& series : suite.series) {
      if (name == (is_suite ? suite.name : series.op))
        chosen.push_back({&suite, &series, &catalog.benchmark(series.op)});
    }
    if (!chosen.empty()) return chosen;
  }
  fail<InvalidArgument>("there is no suite or op '", name, "'; the suites are ", list_of(catalog.suites, &Suite::name),
                        ", and the ops are ", list_of(catalog.benchmarks, &Benchmark::op));
}

std::vector<Chosen> choose_series(const Catalog& catalog, std::vector<std::string> names) {
  if (names.empty()) {
    for (const Suite& suite : catalog.suites) {
      if (suite.by_default) names.push_back(suite.name);
    }
  }
  std::vector<Chosen> chosen;
  for (const std::string& name : names) std::ranges::copy(series_named(catalog, name), std::back_inserter(chosen));
  return chosen;
}

bool takes(const Benchmark& benchmark, const Shape& shape) {
  return std::ranges::any_of(benchmark.shape_form | std::views::split(','),
                             [&](const auto& form) { return std::ranges::count(form, 'x') + 1 == std::ssize(shape); });
}

// Empty if it is not whole numbers with an x between each two.
Shape parse_shape(const std::string& text) {
  Shape shape;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data();; ++next) {
    const auto parsed = std::from_chars(next, end, shape.emplace_back());
    if (parsed.ec == std::errc::result_out_of_range)
      fail<InvalidArgument>("an extent of the shape '", text, "' overflows");
    if (parsed.ec != std::errc{}) return {};
    next = parsed.ptr;
    if (next == end) return shape;
    if (*next != 'x' && *next != 'X') return {};
  }
}

Shape checked_shape(const std::string& text, const std::vector<Chosen>& chosen) {
  Shape shape = parse_shape(text);
  if (std::ranges::none_of(chosen, [&](const Chosen& one) { return takes(*one.benchmark, shape); })) {
    std::vector<std::string> forms;
    for (const Chosen& one : chosen) add_once(forms, concat(one.benchmark->shape_form, " for ", one.benchmark->op));
    fail<InvalidArgument>("the shape '", text, "' does not fit; give whole numbers, as ", list_of(forms));
  }
  if (std::ranges::min(shape) < 1) fail<InvalidArgument>("every extent of the shape '", text, "' must be 1 or more");
  return shape;
}

void check_dtype(const std::string& dtype, const std::vector<Chosen>& chosen) {
  std::vector<std::string> dtypes;
  for (const Chosen& one : chosen) {
    for (const std::string& taken : one.benchmark->dtypes) add_once(dtypes, taken);
  }
  if (std::ranges::count(dtypes, dtype) == 0) {
    fail<InvalidArgument>("no chosen op takes the dtype '", dtype, "'; choose from ", list_of(dtypes));
  }
}

std::vector<Shape> own_shapes(const Series& series, const Selection& selection) {
  const std::vector<Shape>& all = selection.on_cpu ? series.cpu_shapes : series.shapes;
  if (!selection.quick || all.empty()) return all;
  return {all.front(), all[all.size() / 2], all.back()};
}

Options adjusted(Options options, const Series& series, const Benchmark& benchmark, const Selection& selection) {
  if (selection.on_cpu && selection.shapes.empty()) {
    for (const auto& [name, value] : series.cpu_options) options[name] = value;
  }
  for (const auto& [name, value] : selection.options) {
    const auto setting = benchmark.settings.find(name);
    if (options.contains(name) || setting != benchmark.settings.end()) options[name] = value;
    if (setting == benchmark.settings.end()) continue;
    for (const auto& [implied, its_value] : setting->second) options[implied] = its_value;
  }
  return options;
}

void check_options(const Options& asked, const std::vector<Case>& cases) {
  for (const auto& option : asked) {
    if (std::ranges::none_of(cases, [&](const Case& one) { return one.options.contains(option.first); })) {
      fail<InvalidArgument>("no chosen op takes ", flag_of(option.first));
    }
  }
}

void check_case(const Case& which, const Benchmark& benchmark) {
  if (const char* reason = benchmark.why_not == nullptr ? nullptr : benchmark.why_not(which))
    fail<InvalidArgument>("the shape '", text_of(which.shape), "' does not fit ", which.op, "; ", reason);
}

Catalog redrawn(Catalog catalog, std::optional<std::uint64_t> seed) {
  for (Suite& suite : catalog.suites) {
    if (seed && suite.draw != nullptr) suite.series = suite.draw(*seed);
  }
  return catalog;
}

}  // namespace

std::string flag_of(std::string option) {
  std::ranges::replace(option, '_', '-');
  return "--" + option;
}

std::vector<Case> select_cases(const Catalog& catalog, const Selection& selection) {
  const Catalog seeded = redrawn(catalog, selection.seed);
  const std::vector<Chosen> chosen = choose_series(seeded, selection.names);
  if (selection.seed && std::ranges::none_of(chosen, [](const Chosen& one) { return one.suite->draw != nullptr; })) {
    fail<InvalidArgument>("no chosen suite has random shapes, so none takes --seed");
  }
  const auto asked_shapes =
      transformed(selection.shapes, [&](const auto& text) { return checked_shape(text, chosen); });
  for (const std::string& dtype : selection.dtypes) check_dtype(dtype, chosen);

  std::vector<Case> cases;
  for (const auto& [suite, series, benchmark] : chosen) {
    const std::vector<Shape> shapes = asked_shapes.empty() ? own_shapes(*series, selection) : asked_shapes;
    for (const std::string& dtype : selection.dtypes.empty() ? series->dtypes : selection.dtypes) {
      if (std::ranges::count(benchmark->dtypes, dtype) == 0) continue;
      for (const Options& own_options : series->options(dtype)) {
        const Options options = adjusted(own_options, *series, *benchmark, selection);
        for (const Shape& shape : shapes) {
          if (takes(*benchmark, shape)) add_once(cases, {suite->name, series->op, shape, dtype, options});
        }
      }
    }
  }
  if (cases.empty()) fail<InvalidArgument>("no chosen op takes both that shape and that dtype");
  check_options(selection.options, cases);
  for (const Case& which : cases) check_case(which, catalog.benchmark(which.op));
  return cases;
}

}  // namespace ridgeline::workloads
