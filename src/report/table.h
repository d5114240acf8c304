// The cells of results and summaries, and their text for the terminal.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "report/summary.h"

namespace ridgeline::report {

using Cells = std::vector<std::string>;

// Lines of columns as wide as their widest cells. `alignment` has an l or an r for each column.
std::string aligned(const std::vector<Cells>& rows, std::string_view alignment);

// The columns of a series' rows, and a line of them for each variant of a case.
constexpr std::string_view kResultAlignment = "llrrrrrrrl";
Cells result_header(const workloads::Result& first);
std::vector<Cells> result_cells(Rows one_case);

// The columns of a summary, and the line of a group.
constexpr std::string_view kSummaryAlignment = "llrrrrl";
Cells summary_header();
Cells summary_cells(const Group& group, const std::string& label);

// "Rows: 9 timed (0 noisy), 1 wrong, 1 skipped."
std::string row_counts(Rows rows);

// A line for each variant. It is printed case by case, so its widths are settled beforehand.
class ResultTable {
 public:
  ResultTable(std::span<const workloads::Case> cases, std::size_t variant_width);

  // Begins with a heading when more than the shape differs from the case before, or the warning does.
  std::string lines_for(Rows one_case, const std::string& warning = {});

 private:
  std::vector<std::size_t> widths_;
  std::string heading_;
};

// The geometric mean and worst case of each group, and a count of the rows that went amiss.
std::string summary_text(Rows rows, const std::string& warning = {});

}  // namespace ridgeline::report
