#include "report/analysis.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "report/statistics.h"
#include "report/strings.h"
#include "runtime/collections.h"

namespace ridgeline::report {
namespace {

using workloads::Result;
using workloads::Shape;

constexpr std::size_t kFewestSizes = 4;

std::string name_of_extent(const workloads::Case& which, std::size_t axis) {
  const std::size_t rank = which.shape.size();
  if (which.op.starts_with("matmul") && rank == 3) return {"MNK"[axis]};
  if (which.op.starts_with("attention") && rank == 4)
    return std::array{"batch", "heads", "sequence length", "dim"}[axis];
  if (which.op == "moe_layer" && rank == 4) return std::array{"tokens", "width", "hidden", "experts"}[axis];
  if (rank == 2) return axis == 0 ? "rows" : "columns";
  if (rank == 1) return which.op == "moe" ? "tokens an expert" : which.op == "roofline" ? "x" : "size";
  return "extent " + std::to_string(axis + 1);
}

std::size_t count_sizes(const Curve& rows, std::size_t axis) {
  return grouped_by(rows, [&](const Result* row) { return row->which.shape[axis]; }).size();
}

// `rest` is the rows' shape with zero for the extents that grow.
Sweep sweep_from(const Curve& rows, std::size_t axis, const Shape& rest) {
  Sweep sweep{axis, "", "", grouped_by(rows, &Result::variant)};
  for (std::size_t i = 0; i < rest.size(); ++i) {
    const std::string name = name_of_extent(rows[0]->which, i);
    if (rest[i] == 0) sweep.axis_name = joined({sweep.axis_name, name}, " = ");
    if (rest[i] != 0) sweep.fixed = joined({sweep.fixed, name + ' ' + std::to_string(rest[i])}, ", ");
  }
  for (Curve& curve : sweep.curves) {
    std::ranges::stable_sort(curve, {}, [&](const Result* row) { return row->which.shape[axis]; });
  }
  return sweep;
}

double work_of(const Result& row) {
  if (row.flops > 0 || row.bytes > 0) return row.flops > 0 ? row.flops : row.bytes;
  double elements = 1;
  for (const std::int64_t extent : row.which.shape) elements *= static_cast<double>(extent);
  return elements;
}

std::vector<std::string> distinct(Rows rows, std::string Result::* field) {
  std::set<std::string> values;
  for (const Result& row : rows) values.insert(row.*field);
  return {values.begin(), values.end()};
}

}  // namespace

std::vector<Sweep> sweeps_of(Rows series, std::size_t fewest_sizes) {
  Curve timed;
  for (const Result& row : series) {
    const Shape& shape = row.which.shape;
    if (shape.empty() || shape.size() != series[0].which.shape.size()) return {};
    if (row.status == workloads::Status::ok && std::ranges::count(shape, 0) == 0) timed.push_back(&row);
  }
  if (timed.empty()) return {};

  const std::size_t rank = timed[0]->which.shape.size();
  std::size_t axis = 0;  // the most varied
  for (std::size_t i = 1; i < rank; ++i) {
    if (count_sizes(timed, i) > count_sizes(timed, axis)) axis = i;
  }
  std::vector<std::size_t> growing;
  for (std::size_t i = 0; i < rank; ++i) {
    const auto follows = [&](const Result* row) { return row->which.shape[i] == row->which.shape[axis]; };
    if (std::ranges::all_of(timed, follows)) growing.push_back(i);
  }
  std::map<Shape, Curve> by_rest;
  for (const Result* row : timed) {
    Shape rest = row->which.shape;
    for (const std::size_t i : growing) rest[i] = 0;
    by_rest[rest].push_back(row);
  }

  std::vector<Sweep> sweeps;
  for (const auto& [rest, rows] : by_rest) {
    if (count_sizes(rows, axis) < fewest_sizes) return {};
    sweeps.push_back(sweep_from(rows, axis, rest));
  }
  return sweeps;
}

Analysis::Analysis(const Run& analysed)
    : run(analysed),
      groups(summarize(run.record.rows)),
      timing_modes(distinct(run.record.rows, &Result::timing_mode)),
      cache_states(distinct(run.record.rows, &Result::cache)),
      distances_(run.record.rows.size()) {
  const Rows rows = run.record.rows;
  for (const Rows series : series_of(rows)) {
    has_several_suites_ = has_several_suites_ || series[0].which.suite != rows[0].which.suite;
    for (Sweep& sweep : sweeps_of(series, kFewestSizes)) sweeps.push_back(std::move(sweep));
  }
  for (const Sweep& sweep : sweeps) {
    for (const Curve& curve : sweep.curves) {
      const std::vector<double> distances = distances_from_trend(
          transformed(curve, [](const Result* row) { return Sample{work_of(*row), row->timing.median_us}; }));
      for (std::size_t i = 0; i < curve.size(); ++i) distances_[curve[i] - rows.data()] = distances[i];
    }
  }
}

std::string Analysis::label(const Result& row) const {
  return joined({has_several_suites_ ? title_of(row.which) : label_of(row.which),
                 timing_modes.size() > 1 ? row.timing_mode : "", cache_states.size() > 1 ? row.cache : ""},
                ", ");
}

std::vector<double> off_trend(const ProviderTable& table, std::size_t provider) {
  std::vector<std::size_t> order;
  for (std::size_t i = 0; i < table.rows.size(); ++i) {
    if (table.rows[i].size > 0 && table.rows[i].values[provider] > 0.0) order.push_back(i);
  }
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return table.rows[i].size; });
  // Rate or time, a value should not fall, nor grow faster than a matmul's work.
  const std::vector<double> distances = distances_from_trend(transformed(
      order, [&](std::size_t i) { return Sample{std::pow(table.rows[i].size, 3), *table.rows[i].values[provider]}; }));
  std::vector<double> by_row(table.rows.size(), 1);
  for (std::size_t i = 0; i < order.size(); ++i) by_row[order[i]] = distances[i];
  return by_row;
}

std::string trend_note(double distance) {
  if (distance == 1) return "";
  return fixed(std::max(distance, 1 / distance), 1) + (distance > 1 ? "x above" : "x below") + " the trend";
}

}  // namespace ridgeline::report
