// Finds tables in a text: where each begins and ends, what parts its cells, and which kind it is.
#include <algorithm>
#include <array>
#include <utility>

#include "report/importers/formats.h"
#include "report/importers/grid.h"
#include "report/importers/pandas.h"
#include "report/reading/cells.h"
#include "report/reading/text_file.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

using Cells = std::vector<std::string>;

constexpr std::size_t kMostCells = 20'000'000;
constexpr std::size_t kCaptionLines = 4;

struct Kind {
  bool (*is_header)(const Cells& names);
  void (*read)(Grid grid, Inputs& inputs);
  bool has_text;  // so that its rows are not mostly numbers
};

// Those that their columns' names mark. The first that fits counts.
constexpr std::array kNamedKinds{Kind{is_timings_header, read_timings, true},
                                 Kind{is_cutlass_header, read_cutlass, true}, Kind{is_liger_header, read_liger, true},
                                 Kind{is_roofline_header, read_roofline, false}};
constexpr Kind kProviders{nullptr, read_providers, false};

const Kind* kind_named_by(const Cells& names) {
  const auto* const found = std::ranges::find_if(kNamedKinds, [&](const Kind& kind) { return kind.is_header(names); });
  return found == kNamedKinds.end() ? nullptr : found;
}

bool is_blank(std::string_view line) { return trimmed(line).find_first_not_of(",;|\"\t ") == std::string_view::npos; }
bool is_comment(std::string_view line) {
  constexpr std::array<std::string_view, 6> kSpreadsheetErrors{"#DIV/0!", "#N/A",  "#NAME?",
                                                               "#NUM!",   "#REF!", "#VALUE!"};
  line = trimmed(line);
  return line.starts_with('#') &&
         std::ranges::none_of(kSpreadsheetErrors, [&](auto error) { return line.starts_with(error); });
}

bool is_filled(const std::string& cell) { return !cell.empty(); }
std::size_t filled_count(const Cells& cells) { return std::ranges::count_if(cells, is_filled); }
std::size_t number_count(const Cells& cells) { return std::ranges::count_if(cells, looks_like_number); }

std::string without_quotes(std::string_view line) {
  std::string bare(line);
  std::erase(bare, '"');
  return bare;
}

// A provider table may have text among its sizes, and gaps among its values.
bool is_mostly_numbers(const Cells& cells) {
  const std::size_t gaps = std::ranges::count_if(cells, is_missing);
  return number_count(cells) > 0 && 2 * number_count(cells) > cells.size() - gaps;
}

class TableFinder {
 public:
  TableFinder(std::string_view text, const std::string& file_name) : text_(text), lines_(text), file_name_(file_name) {}

  Inputs find_all() {
    while (lines_.advance()) {
      const std::string_view line = lines_.text();
      refuse_if_cut_by_pandas(lines_);
      if (is_blank(line) || is_rule(line) || take_row(line) || take_header(line)) continue;
      if (starts_markdown_table()) close();
      if (caption_.size() == kCaptionLines) caption_.erase(caption_.begin());
      caption_.emplace_back(line);
    }
    close();
    return std::move(inputs_);
  }

 private:
  bool starts_markdown_table() const {
    Lines ahead = lines_;
    return contains(lines_.text(), "|") && ahead.advance() && is_rule(ahead.text()) && contains(ahead.text(), "|") &&
           !contains(ahead.text(), "+");
  }

  std::string_view next_filled_line(int steps = 1) const {
    for (Lines ahead = lines_; ahead.advance();) {
      if (!is_blank(ahead.text()) && !is_rule(ahead.text()) && --steps == 0) return ahead.text();
    }
    return {};
  }

  bool is_last_line() const { return lines_.text().end() == text_.end(); }

  // A damaged row must count as one, so that it is refused and not dropped.
  bool is_row(std::string_view line, const Cells& cells) const {
    if (is_comment(line) || cells.empty()) return false;
    const bool adjoins = caption_.empty();
    if (adjoins && filled_count(cells) == 1 && (delimiter_ == '|' ? contains(line, "|") : number_count(cells) == 1)) {
      return true;
    }
    if (kind_->has_text) {
      if (starts_markdown_table() || (number_count(cells) == 0 && kind_named_by(cells) != nullptr)) return false;
      if (delimiter_ == '|') return adjoins && contains(line, "|");
      const std::size_t width = grid_->header.cells.size();
      if (cells.size() >= width && number_count(cells) > 0) return true;
      if (delimiter_ != ' ') return adjoins && filled_count(cells) > 1;
      return adjoins && cells.size() + 1 == width && looks_like_number(cells.back());
    }
    if (delimiter_ != ' ') return cells.size() > 1 && number_count(cells) > 0 && (adjoins || is_mostly_numbers(cells));
    if (!adjoins) return is_mostly_numbers(cells) && cells.size() == grid_->header.cells.size();
    return is_mostly_numbers(cells) ||
           (looks_like_number(cells[0]) && cells.size() == grid_->header.cells.size() && number_count(cells) > 1);
  }

  Cells row_cells(std::string_view line) const {
    if (delimiter_ != ' ') return cells_of(line, delimiter_);
    // pandas leaves an index's outer levels blank where they repeat.
    Cells cells;
    for (std::size_t level = 0; level + 1 < level_ends_.size() && !grid_->rows.empty(); ++level) {
      if (line.find_first_not_of(' ') > level_ends_[level]) cells.push_back(grid_->rows.back().cells[level]);
    }
    Cells rest = cells_between_wide_gaps(line);
    if (level_ends_.size() > 1 || rest.size() != grid_->header.cells.size()) rest = cells_of(line, ' ');
    cells.insert(cells.end(), rest.begin(), rest.end());
    return cells;
  }

  // A line that would be a whole row but for its quotes or its delimiter must not pass for a remark.
  void refuse_if_disguised_row(std::string_view line) const {
    const std::string bare = without_quotes(line);
    const auto is_whole_row = [&](char delimiter) {
      const Cells cells = cells_of(bare, delimiter);
      return cells.size() == grid_->header.cells.size() &&
             (kind_->has_text ? number_count(cells) > 0 : is_mostly_numbers(cells));
    };
    if (is_comment(line)) return;
    if (bare != line && is_whole_row(delimiter_)) {
      refuse_line(lines_.number(), "a stray quote joins this row's cells; remove it");
    }
    const char own = delimiter_of(bare);
    if (caption_.empty() && own != delimiter_ && (own != ' ' || !kind_->has_text) && is_whole_row(own)) {
      refuse_line(lines_.number(), "this row's cells are not parted as those of the header at line ",
                  grid_->header.line);
    }
  }

  bool take_row(std::string_view line) {
    if (!grid_) return false;
    Cells cells = row_cells(line);
    if (!is_row(line, cells)) {
      refuse_if_disguised_row(line);
      return false;
    }
    const std::size_t width = grid_->header.cells.size();
    while (cells.size() > width && cells.back().empty()) cells.pop_back();
    const bool is_open = closed_by_bars_ && is_last_line() && !trimmed(line).ends_with('|');
    if (cells.size() < named_width_ && std::ranges::count(line, '"') % 2 == 1) {
      refuse_line(lines_.number(),
                  "a quote is not closed on this line; the row is cut short, or a cell has a line break");
    }
    if (cells.size() < named_width_ || cells.size() > width || is_open) {
      refuse_line(lines_.number(), cells.size() > width ? "the row is too long" : "the row is cut short", ": it has ",
                  counted(cells.size(), "cell"), ", and the header at line ", grid_->header.line, " has ", width);
    }
    cells_read_ += width;
    if (cells_read_ > kMostCells) refuse_line(lines_.number(), "there are more cells than the limit of ", kMostCells);
    cells.resize(width);
    grid_->rows.push_back({lines_.number(), std::move(cells)});
    grid_->ends_without_newline = is_last_line();
    caption_.clear();
    return true;
  }

  // Nothing marks such a header but the numbers under it.
  std::optional<Cells> provider_names(std::string_view line, Cells names, char delimiter) const {
    if (filled_count(names) < 2 || is_mostly_numbers(names) || is_comment(line)) return {};
    const std::string_view below = next_filled_line();
    Cells row = cells_of(below, delimiter);
    if (row.size() < filled_count(names)) row = cells_of(without_quotes(below), delimiter);  // it is refused as a row
    const bool is_array = below.find_first_of("[]()") != std::string_view::npos;
    if (!is_mostly_numbers(row) || is_array || (looks_like_number(names[0]) && delimiter != ' ')) return {};
    if (delimiter != ' ') {
      if (row.size() < filled_count(names)) return {};
      if (!caption_.empty() && filled_count(cells_of(caption_.back(), delimiter)) == row.size() && row.size() > 2) {
        refuse_line(lines_.number(), "either this line or the one before could be the header; remove one");
      }
      return names;
    }

    if (row[0] != "0") {
      for (Cells choice : {cells_between_wide_gaps(line), names}) {
        if (choice.size() == row.size()) return choice;
      }
      return {};
    }
    if (caption_.empty() || !trimmed(caption_.back()).ends_with(':')) return {};
    refuse_line(lines_.number(), "cannot match ", counted(names.size(), "name"), " to the ", row.size() - 1,
                " values below; if the row is not cut short, put two spaces between names");
  }

  bool take_indexed_header() {
    std::optional<IndexedHeader> header = indexed_header(lines_);
    if (!header || filled_count(header->names) < 2 || is_mostly_numbers(header->names)) return false;
    const Kind* kind = kind_named_by(header->names);
    const std::string_view row = next_filled_line(header->level_ends.empty() ? 1 : 2);
    const bool is_array = row.find_first_of("[]()") != std::string_view::npos;
    if (kind == nullptr && (is_array || !is_mostly_numbers(cells_of(row, ' ')))) return false;
    open(kind != nullptr ? *kind : kProviders, std::move(header->names), ' ');
    level_ends_ = std::move(header->level_ends);
    if (!level_ends_.empty()) {
      while (lines_.advance() && is_blank(lines_.text())) {
      }
    }
    return true;
  }

  bool take_header(std::string_view line) {
    const bool follows_header = grid_ && grid_->rows.empty();  // as a line of units does
    if (is_comment(line)) {
      line = trimmed(line).substr(1);  // as NumPy saves a header
    } else if (!follows_header && delimiter_of(line) != '|' && take_indexed_header()) {
      return true;
    }
    for (const char delimiter : {delimiter_of(line), ' '}) {
      Cells names = cells_of(line, delimiter);
      // Prose may hold the same words.
      const bool over_numbers = delimiter != ' ' || number_count(cells_of(without_quotes(next_filled_line()), ' ')) > 0;
      if (const Kind* kind = over_numbers ? kind_named_by(names) : nullptr)
        return open(*kind, std::move(names), delimiter);
      if (follows_header) break;
      if (delimiter == '|') break;  // a Markdown table of numbers could hold anything
      if (std::optional<Cells> found = provider_names(lines_.text(), std::move(names), delimiter)) {
        return open(kProviders, std::move(*found), delimiter);
      }
      if (delimiter == ' ') break;
    }
    return false;
  }

  bool open(const Kind& kind, Cells names, char delimiter) {
    // A long table may repeat its header.
    if (grid_ && caption_.empty() && !kind.has_text && names == grid_->header.cells) return true;
    close();
    if (names.size() > kMostColumns)
      refuse_line(lines_.number(), "it has more columns than the limit of ", kMostColumns);
    for (const std::string& name : names) limited(name, lines_.number());
    // A spreadsheet pads a title with empty cells.
    for (std::string& line : caption_) {
      const Cells cells = cells_of(line, delimiter == ' ' ? '\t' : delimiter);
      if (filled_count(cells) == 1) line = *std::ranges::find_if(cells, is_filled);
    }
    kind_ = &kind;
    level_ends_.clear();
    delimiter_ = delimiter;
    closed_by_bars_ = delimiter == '|' && trimmed(lines_.text()).ends_with('|');
    named_width_ = names.rend() - std::find_if(names.rbegin(), names.rend(), is_filled);
    grid_ = Grid{file_name_, std::exchange(caption_, {}), {lines_.number(), std::move(names)}};
    grid_->numbers = NumberStyle(delimiter == ';');
    return true;
  }

  void close() {
    if (!grid_) return;
    Grid grid = std::move(*grid_);
    grid_.reset();
    if (grid.rows.empty()) refuse_line(grid.header.line, "no rows follow this header; the file may be cut short");
    kind_->read(std::move(grid), inputs_);
  }

  std::string_view text_;
  Lines lines_;
  const std::string& file_name_;
  Inputs inputs_;
  std::vector<std::string> caption_;  // text since the last row
  std::size_t cells_read_ = 0;

  std::optional<Grid> grid_;
  const Kind* kind_ = nullptr;
  std::vector<std::size_t> level_ends_;
  char delimiter_ = ' ';
  bool closed_by_bars_ = false;
  std::size_t named_width_ = 0;
};

}  // namespace

Inputs import_tables(std::string_view text, const std::string& file_name) {
  return TableFinder(text, file_name).find_all();
}

}  // namespace ridgeline::report
