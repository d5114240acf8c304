#include "report/reading/cells.h"

#include <libfccp/csv.h>

#include <algorithm>
#include <array>
#include <utility>

#include "report/strings.h"

namespace ridgeline::report {
namespace {

// The library's reader wants a whole file and a fixed number of columns, so this calls the steps that it is made of.
template <char kDelimiter>
std::vector<std::string> quoted_cells(std::string line) {
  using Quoting = io::double_quote_escape<kDelimiter, '"'>;
  std::vector<std::string> cells;
  char* rest = line.data();
  try {
    for (char *begin = nullptr, *end = nullptr; rest != nullptr;) {
      io::detail::chop_next_column<Quoting>(rest, begin, end);
      io::trim_chars<' ', '\t'>::trim(begin, end);
      Quoting::unescape(begin, end);
      cells.emplace_back(trimmed({begin, end}));
    }
  } catch (const io::error::escaped_string_not_closed&) {
    const std::string_view last = trimmed(rest);  // the line may be prose, so the caller judges it
    cells.emplace_back(last.substr(last.starts_with('"') ? 1 : 0));
  }
  return cells;
}

constexpr std::array kSplitters{std::pair{'|', &quoted_cells<'|'>}, std::pair{'\t', &quoted_cells<'\t'>},
                                std::pair{';', &quoted_cells<';'>}, std::pair{',', &quoted_cells<','>}};

std::string without_emphasis(std::string_view cell) {
  for (const std::string_view mark : {"**", "`"}) {
    if (cell.size() > 2 * mark.size() && cell.starts_with(mark) && cell.ends_with(mark)) {
      cell = cell.substr(mark.size(), cell.size() - 2 * mark.size());
    }
  }
  return std::string(cell);
}

std::vector<std::string> markdown_cells(std::string_view line) {
  line = trimmed(line);
  if (line.starts_with('|')) line.remove_prefix(1);
  std::vector<std::string> cells(1);
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '\\' && i + 1 < line.size() && !is_letter(line[i + 1]) && !is_digit(line[i + 1])) {
      cells.back() += line[++i];
    } else if (line[i] != '|') {
      cells.back() += line[i];
    } else if (i + 1 < line.size()) {
      cells.emplace_back();
    }
  }
  for (std::string& cell : cells) cell = without_emphasis(trimmed(cell));
  return cells;
}

std::vector<std::string> printed_cells(std::string line) {
  std::ranges::replace(line, '\t', ' ');
  std::vector<std::string> words = quoted_cells<' '>(std::move(line));
  std::erase(words, "");
  std::vector<std::string> cells;
  bool joining = false;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const bool opens = word.starts_with('[') || word.starts_with('(');
    const bool times = (word == "x" || word == "×") && i > 0 && i + 1 < words.size() && is_digit(words[i - 1].back()) &&
                       is_digit(words[i + 1].front());
    if (!cells.empty() && (joining || opens || times)) {
      cells.back().append(" ").append(word);
    } else {
      cells.push_back(word);
    }
    const bool was_in_brackets = joining && words[i - 1] != "x" && words[i - 1] != "×";
    joining = times || ((opens || was_in_brackets) && word.find_first_of("])") == std::string::npos);
  }
  return cells;
}

}  // namespace

char delimiter_of(std::string_view header) {
  for (const auto& [delimiter, split] : kSplitters) {
    if (header.find(delimiter) != std::string_view::npos && split(std::string(header)).size() > 1) return delimiter;
  }
  return ' ';
}

std::vector<std::string> cells_of(std::string_view line, char delimiter) {
  if (delimiter == '|') return markdown_cells(line);
  for (const auto& [own, split] : kSplitters) {
    if (own == delimiter) return split(std::string(line));
  }
  return printed_cells(std::string(line));
}

std::vector<std::string> cells_between_wide_gaps(std::string_view line) {
  std::string marked(line);
  replace_all(marked, "  ", "\t");
  std::vector<std::string> cells = quoted_cells<'\t'>(std::move(marked));
  std::erase(cells, "");
  return cells;
}

bool is_rule(std::string_view line) {
  return contains(line, "-") && line.find_first_not_of("-|:+ \t") == std::string_view::npos;
}

}  // namespace ridgeline::report
