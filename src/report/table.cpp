#include "report/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "report/strings.h"

namespace ridgeline::report {
namespace {

using workloads::Result;
using workloads::Status;

// One long name must not widen every line.
constexpr std::size_t kWidestPadding = 72;

std::string line_of(const Cells& cells, std::span<const std::size_t> widths, std::string_view alignment) {
  std::string line;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    line += alignment[i] == 'r' ? fmt::format("{:>{}}  ", cells[i], widths[i])
                                : fmt::format("{:<{}}  ", cells[i], widths[i]);
  }
  line.erase(line.find_last_not_of(' ') + 1);
  return line + '\n';
}

std::string note_of(const Result& row, bool lost) {
  if (row.status == Status::ok) {
    const std::string peak = row.peak_bytes > 0 ? fmt::format("(peak {:.2f} GB)", row.peak_bytes / 1e9) : "";
    return joined({lost ? "LOST" : "", row.timing.noisy ? "NOISY" : "", row.kernel, peak}, " ");
  }
  return joined({row.status == Status::wrong ? "WRONG" : "skipped", printable(row.reason)}, ": ");
}

Cells cells_of(const Result& row, const Match* match) {
  const std::string error = row.was_checked() && !std::isnan(row.error) ? fmt::format("{:.1e}", row.error) : "";
  if (row.status != Status::ok) return {"", row.variant, "-", "", "", "", error, "", "", note_of(row, false)};

  const Rate rate = rate_of(row);
  const auto whole = [](std::optional<double> reading) { return reading ? fixed(*reading, 0) : ""; };
  return {"",
          row.variant,
          figure(row.timing.median_us),
          row.timing.samples > 0 || row.timing.spread > 0 ? fixed(100 * row.timing.spread, 1) + '%' : "",
          rate.value > 0 ? figure(rate.value) : "",
          match != nullptr ? fixed(match->speed_up(), 3) : "",
          error,
          whole(row.timing.card.sm_mhz),
          whole(row.timing.card.power_w),
          note_of(row, match != nullptr && match->lost())};
}

}  // namespace

std::string aligned(const std::vector<Cells>& rows, std::string_view alignment) {
  std::vector<std::size_t> widths(alignment.size());
  for (const Cells& cells : rows) {
    for (std::size_t i = 0; i < cells.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(character_count(cells[i]), kWidestPadding));
    }
  }
  std::string text;
  for (const Cells& cells : rows) text += line_of(cells, widths, alignment);
  return text;
}

Cells result_header(const Result& first) {
  return {"shape",    "variant", "time us", "spread", std::string(rate_unit_of(first)),
          "speed-up", "error",   "MHz",     "W",      "kernel"};
}

std::vector<Cells> result_cells(Rows one_case) {
  const std::vector<Match> matches = matches_of(one_case);
  auto match = matches.begin();
  std::vector<Cells> lines;
  for (const Result& row : one_case) {
    lines.push_back(cells_of(row, match != matches.end() && match->row == &row ? &*match++ : nullptr));
  }
  lines.front().front() = workloads::text_of(one_case.front().which.shape);
  return lines;
}

Cells summary_header() { return {"speed-up", "over", "cases", "geomean", "lost", "worst", "at"}; }

Cells summary_cells(const Group& group, const std::string& label) {
  const Result& worst = *group.worst.row;
  return {joined({label, worst.variant == workloads::kOwnVariant ? "" : worst.variant}, ": "),
          group.baseline,
          std::to_string(group.matches.size()),
          fixed(group.geometric_mean, 3),
          group.worst.has_peer() ? std::to_string(group.lost) : "-",
          fixed(group.worst.speed_up(), 3),
          workloads::text_of(worst.which.shape)};
}

std::string row_counts(Rows rows) {
  const auto count = [&](Status status) { return std::ranges::count(rows, status, &Result::status); };
  return fmt::format("Rows: {} timed ({} noisy), {} wrong, {} skipped.", count(Status::ok),
                     std::ranges::count_if(rows, [](const Result& row) { return row.timing.noisy; }),
                     count(Status::wrong), count(Status::skipped));
}

ResultTable::ResultTable(std::span<const workloads::Case> cases, std::size_t variant_width)
    : widths_{5, variant_width, 8, 6, 8, 8, 7, 4, 4, 0} {
  for (const workloads::Case& which : cases) widths_[0] = std::max(widths_[0], workloads::text_of(which.shape).size());
}

std::string ResultTable::lines_for(Rows one_case, const std::string& warning) {
  const Result& first = one_case.front();
  std::string text;
  if (const std::string heading = joined({warning, title_of(first.which)}, "\n"); heading != heading_) {
    heading_ = heading;
    text = fmt::format("\n{}\n{}", heading, line_of(result_header(first), widths_, kResultAlignment));
  }
  for (const Cells& cells : result_cells(one_case)) text += line_of(cells, widths_, kResultAlignment);
  return text;
}

std::string summary_text(Rows rows, const std::string& warning) {
  std::vector<Cells> lines{summary_header()};
  for (const Group& group : summarize(rows)) lines.push_back(summary_cells(group, title_of(group.worst.row->which)));
  const std::string table = lines.size() > 1 ? aligned(lines, kSummaryAlignment) : "";
  return fmt::format("\n{}\n", joined({warning, table, row_counts(rows)}, "\n"));
}

}  // namespace ridgeline::report
