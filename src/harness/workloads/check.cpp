#include "harness/workloads/check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>
#include <numeric>
#include <set>
#include <utility>

#include "runtime/parallel.h"
#include "runtime/text.h"

namespace ridgeline::workloads {
namespace {

constexpr std::int64_t kElementsPerThread = std::int64_t{1} << 18;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::int64_t rows_per_thread(std::int64_t columns) { return kElementsPerThread / std::max<std::int64_t>(columns, 1); }

struct Precision {
  double tolerance = 0;
  double smallest_normal = 0x1p-126;  // below it, the rounding error stops shrinking with the value
};

Precision precision_of(DType dtype) {
  using enum DType;
  static const std::map<DType, Precision> floats{{fp64, {1e-13, 0x1p-1022}}, {fp32, {2e-5}},
                                                 {fp16, {1e-3, 0x1p-14}},    {bf16, {8e-3}},
                                                 {e4m3, {6e-2, 0x1p-6}},     {e5m2, {1.2e-1, 0x1p-14}}};
  return floats.contains(dtype) ? floats.at(dtype) : Precision{};
}

// Only fp16's range is small enough for a sum of the workloads' values to pass it.
bool rightly_overflows(DType dtype, double got, double right, double tolerance) {
  constexpr double kLargestFp16 = 65504;
  return dtype == DType::fp16 && got == std::copysign(kInfinity, right) &&
         std::abs(right) * (1 + tolerance) > kLargestFp16;
}

// Calls visit(column, value) along a row, which may be too long to hold as fp64.
template <class Visitor>
void for_each_value(const GuardedTensor& tensor, std::int64_t row, const Visitor& visit) {
  std::array<double, 512> buffer;
  const auto columns = static_cast<std::size_t>(tensor.columns());
  for (std::size_t first = 0; first < columns; first += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min(buffer.size(), columns - first));
    tensor.read_row(row, piece, static_cast<std::int64_t>(first));
    for (std::size_t i = 0; i < piece.size(); ++i) visit(first + i, piece[i]);
  }
}

Verdict scan_row(const GuardedTensor& output, std::int64_t row) {
  Verdict verdict;
  for_each_value(output, row, [&](std::size_t column, double got) {
    if (std::isfinite(got) || !verdict.ok()) return;
    verdict = {concat(output.name(), " row ", row, ", column ", column, ": got ", got), kInfinity, kInfinity};
  });
  return verdict;
}

// Some element of a wrong row is off by more than `limit`, its even share of the bound.
std::string describe_wrong_row(const GuardedTensor& output, std::int64_t row, std::span<const double> right,
                               double limit) {
  std::string first;
  std::size_t count = 0;
  for_each_value(output, row, [&](std::size_t column, double got) {
    if (std::abs(got - right[column]) <= limit) return;
    if (count++ == 0) first = concat(", column ", column, ": got ", got, ", expected ", right[column]);
  });
  return concat(output.name(), " row ", row, first, "; ", count, " of ", right.size(), " columns are off");
}

Verdict compare_row(const GuardedTensor& output, const Expected& expected, std::size_t index, double tolerance) {
  const std::int64_t row = expected.rows[index];
  const std::span<const double> right = expected.row(index);
  double squares = 0;
  double error_squares = 0;
  double largest = 0;
  for_each_value(output, row, [&](std::size_t column, double got) {
    if (rightly_overflows(output.dtype(), got, right[column], tolerance)) return;
    const double difference = std::abs(got - right[column]);
    squares += right[column] * right[column];
    error_squares += difference * difference;
    largest = std::max(largest, difference);
  });

  const double root_count = std::sqrt(static_cast<double>(right.size()));
  const double size = std::max(
      {std::sqrt(squares), expected.term_sizes[index], precision_of(output.dtype()).smallest_normal * root_count});
  Verdict verdict{.error = std::sqrt(error_squares) / size, .max_abs_error = largest};
  if (std::isnan(verdict.error)) verdict.error = verdict.max_abs_error = kInfinity;
  if (verdict.error > tolerance) {
    verdict.fault = concat(describe_wrong_row(output, row, right, tolerance * size / root_count),
                           "; the row's error is ", verdict.error, " and the bound ", tolerance);
  }
  return verdict;
}

}  // namespace

Expected::Expected(std::vector<std::int64_t> chosen_rows, std::int64_t column_count)
    : rows(std::move(chosen_rows)),
      columns(static_cast<std::size_t>(column_count)),
      values(rows.size() * columns),
      term_sizes(rows.size()) {}

Reference row_by_row(std::function<double(std::int64_t, std::span<double>)> compute) {
  return [compute = std::move(compute)](Expected& expected) {
    const std::int64_t grain = rows_per_thread(static_cast<std::int64_t>(expected.columns)) / 8;
    parallel_for(std::ssize(expected.rows), grain, [&](std::int64_t begin, std::int64_t end) {
      for (auto i = static_cast<std::size_t>(begin); i < static_cast<std::size_t>(end); ++i) {
        expected.term_sizes[i] = compute(expected.rows[i], expected.row(i));
      }
    });
  };
}

std::vector<std::int64_t> sample_rows(std::int64_t rows, std::int64_t count) {
  if (count >= rows) {
    std::vector<std::int64_t> all(static_cast<std::size_t>(rows));
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  std::set<std::int64_t> chosen{0, rows - 1};
  for (const std::int64_t tile : {64, 128, 256}) {
    if (tile >= rows) break;
    const std::int64_t last_edge = (rows - 1) / tile * tile;
    chosen.insert({tile - 1, tile, last_edge - 1, last_edge});
  }
  const std::int64_t bands = count - std::ssize(chosen);
  for (std::int64_t band = 0; band < bands; ++band) {
    const std::int64_t begin = (band * (rows / bands)) + std::min(band, rows % bands);
    const auto place = scramble(static_cast<std::uint64_t>(band)) % static_cast<std::uint64_t>(rows / bands);
    chosen.insert(begin + static_cast<std::int64_t>(place));
  }
  return {chosen.begin(), chosen.end()};
}

double tolerance_of(DType dtype) { return precision_of(dtype).tolerance; }

void Verdict::merge(const Verdict& later) {
  if (ok()) fault = later.fault;
  error = std::max(error, later.error);
  max_abs_error = std::max(max_abs_error, later.max_abs_error);
}

Verdict compare(const GuardedTensor& output, const Expected& expected, double tolerance) {
  if (output.element_count() == 0) return {};
  std::mutex mutex;
  std::map<std::int64_t, Verdict> pieces;  // by first row, so that the fault does not depend on the threads' timing
  parallel_for(output.rows(), rows_per_thread(output.columns()), [&](std::int64_t begin, std::int64_t end) {
    Verdict piece;
    auto next = static_cast<std::size_t>(std::ranges::lower_bound(expected.rows, begin) - expected.rows.begin());
    for (std::int64_t row = begin; row < end && piece.ok(); ++row) {
      const bool sampled = next < expected.rows.size() && expected.rows[next] == row;
      piece.merge(sampled ? compare_row(output, expected, next++, tolerance) : scan_row(output, row));
    }
    const std::scoped_lock lock(mutex);
    pieces[begin] = piece;
  });
  Verdict verdict;
  for (const auto& [begin, piece] : pieces) {
    if (verdict.ok()) verdict.merge(piece);
  }
  return verdict;
}

}  // namespace ridgeline::workloads
