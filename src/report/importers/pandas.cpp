#include "report/importers/pandas.h"

#include <algorithm>

#include "report/reading/cells.h"
#include "report/reading/numbers.h"
#include "report/reading/refusal.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

using Cells = std::vector<std::string>;

bool is_dots(const std::string& cell) { return cell == ".." || cell == "..." || cell == "…"; }
bool has_no_number(const Cells& cells) { return std::ranges::none_of(cells, looks_like_number); }

std::string_view advanced(Lines& lines) {
  while (lines.advance()) {
    if (!trimmed(lines.text()).empty()) return lines.text();
  }
  return {};
}

// As "[100 rows x 4 columns]".
bool has_footer_ahead(Lines lines) {
  constexpr int kMostPrinted = 100;
  for (int left = kMostPrinted; left > 0 && lines.advance(); --left) {
    if (contains(lines.text(), " rows ") && contains(lines.text(), " columns")) return true;
  }
  return false;
}

// Names and values may hold single spaces, so both ways of parting them are tried. The fit with the most names counts.
std::optional<Cells> names_fitting(std::string_view header, std::string_view row, std::ptrdiff_t extra_cells) {
  for (Cells names : {cells_of(header, ' '), cells_between_wide_gaps(header)}) {
    for (const Cells& cells : {cells_of(row, ' '), cells_between_wide_gaps(row)}) {
      if (std::ssize(names) + extra_cells == std::ssize(cells)) return names;
    }
  }
  return std::nullopt;
}

}  // namespace

void refuse_if_cut_by_pandas(const Lines& lines) {
  const std::string_view line = trimmed(lines.text());
  if (!contains(line, "..") && !contains(line, "…") && !line.ends_with("  \\")) return;
  const auto refuse = [&](const char* what) {
    refuse_line(lines.number(), "pandas ", what, "; save the table with to_csv, or print its to_string()");
  };
  const char delimiter = delimiter_of(line);
  Cells cells = cells_of(line, delimiter);
  std::erase(cells, "");
  if (cells.size() > 1 && std::ranges::all_of(cells, is_dots)) refuse("left out rows");
  if (cells.size() < 3 || !has_no_number(cells)) return;

  // A log's "compiling ... done" and a shell's continued line have no rows of numbers under them.
  Lines ahead = lines;
  Cells row = cells_of(advanced(ahead), delimiter);
  const bool is_wrapped = cells.back() == "\\";
  const bool has_gap = std::any_of(cells.begin() + 1, cells.end() - 1, is_dots) && std::ranges::any_of(row, is_dots);
  if (has_no_number(row)) row = cells_of(advanced(ahead), delimiter);  // past the index's name
  const bool is_table = row.size() > 1 && (looks_like_number(row.front()) || looks_like_number(row.back()));
  if (is_wrapped && is_table) refuse("wrapped this table's columns");
  if (has_gap && (is_table || has_footer_ahead(lines))) refuse("left out columns");
}

std::optional<IndexedHeader> indexed_header(const Lines& lines) {
  const std::string_view header = lines.text();
  const std::size_t indent = std::min(header.find_first_not_of(' '), header.size());
  Lines ahead = lines;
  const std::string_view second = advanced(ahead);
  Cells index = cells_of(second, ' ');
  if (index.empty()) return std::nullopt;

  if (parsed<std::int64_t>(index[0])) {
    // Copying a table may squeeze its spaces.
    const bool is_under_no_name = indent >= second.find(index[0]) + index[0].size() || index[0] == "0";
    std::optional<Cells> names = names_fitting(header, second, 1);
    if (!is_under_no_name || !names) return std::nullopt;
    names->insert(names->begin(), "");
    return IndexedHeader{std::move(*names), {}};
  }

  // A stray quote can join a row's numbers into what looks like a name.
  if (!has_no_number(index) || second.starts_with(' ') || contains(second, "\"")) return std::nullopt;
  const std::string_view third = advanced(ahead);
  std::optional<Cells> names;
  if (indent >= trimmed(second).size()) {
    names = names_fitting(header, third, std::ssize(index));
  } else if (index.size() == 1 && indent == 0) {
    // A pivot names its columns' axis where the index's name would be.
    names = names_fitting(header, third, 0);
    if (names) names->erase(names->begin());
  }
  if (!names || has_no_number(cells_of(third, ' '))) return std::nullopt;
  std::vector<std::size_t> ends;
  for (const std::string& name : index) ends.push_back(second.find(name, ends.empty() ? 0 : ends.back()) + name.size());
  index.insert(index.end(), names->begin(), names->end());
  return IndexedHeader{std::move(index), std::move(ends)};
}

}  // namespace ridgeline::report
