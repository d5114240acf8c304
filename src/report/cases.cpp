#include "report/cases.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>

#include "report/strings.h"

namespace ridgeline::report {
namespace {

using workloads::Result;

auto all_but_shape(const Result& row) {
  return std::tie(row.which.suite, row.which.op, row.which.dtype, row.which.options, row.timing_mode, row.cache);
}

// Counts the keys in order of first appearance.
template <class Key>
std::size_t number_of(const Key& key, std::map<Key, std::size_t>& seen) {
  return seen.try_emplace(key, seen.size()).first->second;
}

template <class Begins>
std::vector<Rows> parted(Rows rows, Begins begins_part) {
  std::vector<Rows> parts;
  for (std::size_t i = 0, first = 0; i < rows.size(); ++i) {
    if (begins_part(rows[first], rows[i]) || i == 0) {
      first = i;
      parts.emplace_back();
    }
    parts.back() = rows.subspan(first, i + 1 - first);
  }
  return parts;
}

}  // namespace

void order_by_case(std::vector<Result>& rows) {
  std::vector<std::array<std::size_t, 4>> places;  // series, case, repetition and row
  {
    std::map<decltype(all_but_shape(rows[0])), std::size_t> series;
    std::map<std::tuple<std::size_t, const workloads::Shape&>, std::size_t> cases;
    std::map<std::pair<std::size_t, std::string_view>, std::size_t> repetitions;
    for (const Result& row : rows) {
      const std::size_t in_series = number_of(all_but_shape(row), series);
      const std::size_t in_case = number_of({in_series, row.which.shape}, cases);
      places.push_back({in_series, in_case, repetitions[{in_case, row.variant}]++, places.size()});
    }
  }
  if (std::ranges::is_sorted(places)) return;
  std::ranges::sort(places);
  std::vector<Result> ordered;
  ordered.reserve(rows.size());
  for (const auto& place : places) ordered.push_back(std::move(rows[place.back()]));
  rows = std::move(ordered);
}

std::vector<Rows> cases_of(Rows rows) {
  std::set<std::string_view> variants;
  return parted(rows, [&](const Result& first, const Result& row) {
    const bool begins = row.which.shape != first.which.shape || all_but_shape(row) != all_but_shape(first) ||
                        variants.contains(row.variant);
    if (begins) variants.clear();
    variants.insert(row.variant);
    return begins;
  });
}

std::vector<Rows> series_of(Rows rows) {
  return parted(rows,
                [](const Result& first, const Result& row) { return all_but_shape(row) != all_but_shape(first); });
}

std::string label_of(const workloads::Case& which) {
  return joined({which.op, which.dtype, workloads::text_of(which.options)}, " ");
}

std::string title_of(const workloads::Case& which) { return joined({which.suite, label_of(which)}, ": "); }

std::string_view rate_unit_of(const Result& row) {
  if (row.flops > 0) return row.which.dtype == "int8" ? "TOP/s" : "TFLOP/s";
  return row.bytes > 0 ? "GB/s" : "";
}

Rate rate_of(const Result& row) {
  if (row.status != workloads::Status::ok) return {};
  return {(row.flops > 0 ? row.flops / 1e6 : row.bytes / 1e3) / row.timing.median_us, rate_unit_of(row)};
}

std::string text_of(Rate rate) { return rate.value > 0 ? figure(rate.value) + ' ' + std::string(rate.unit) : ""; }

}  // namespace ridgeline::report
