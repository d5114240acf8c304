// Judges an output against fp64, by each row's relative L2 error.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "harness/workloads/guarded_tensor.h"

namespace ridgeline::workloads {

// The right values of some of an output's rows.
struct Expected {
  Expected(std::vector<std::int64_t> chosen_rows, std::int64_t column_count);

  // `index` is a position in `rows`.
  std::span<double> row(std::size_t index) { return std::span(values).subspan(index * columns, columns); }
  std::span<const double> row(std::size_t index) const { return std::span(values).subspan(index * columns, columns); }

  std::vector<std::int64_t> rows;  // ascending
  std::size_t columns;
  std::vector<double> values;
  // For each row, the L2 norm of all the terms that were summed. A row that came out smaller is judged against this.
  std::vector<double> term_sizes;
};

// Fills in the values and term sizes, which start at zero.
using Reference = std::function<void(Expected&)>;

// A reference from a function that writes one row and returns its term size (or zero). Threads call it at once.
Reference row_by_row(std::function<double(std::int64_t row, std::span<double> values)> compute);

// `count` ascending rows, or all if there are no more. The first, the last and rows on tile edges are among them; the
// others are spread evenly, at varying places within their tiles.
std::vector<std::int64_t> sample_rows(std::int64_t rows, std::int64_t count);

// The bound for a result that is computed in fp32 or better and rounded to `dtype`.
double tolerance_of(DType dtype);

struct Verdict {
  std::string fault = {};  // the first that was found; empty if the result is right
  double error = 0;        // of the worst row
  double max_abs_error = 0;

  bool ok() const { return fault.empty(); }
  void merge(const Verdict& later);
};

// Judges the host's copy. Rows that are not expected must still be finite, which shows that they were written.
Verdict compare(const GuardedTensor& output, const Expected& expected, double tolerance);

}  // namespace ridgeline::workloads
