#include "report/reading/numbers.h"

#include <algorithm>
#include <string>

#include "report/reading/refusal.h"
#include "report/strings.h"

namespace ridgeline::report {
namespace {

// Removes the marks from "1,234,567". False if they do not part it in threes.
bool ungroup(std::string& whole, char mark) {
  if (whole.find(mark) == std::string::npos) return true;
  const std::vector<std::string_view> groups = split(whole, mark);
  if (groups[0].empty() || groups[0].size() > 3 || groups[0].starts_with('0')) return false;
  if (std::any_of(groups.begin() + 1, groups.end(), [](std::string_view group) { return group.size() != 3; })) {
    return false;
  }
  std::erase(whole, mark);
  return true;
}

std::optional<double> value_with(std::string_view cell, char decimal_mark) {
  constexpr std::size_t kLongestNumber = 64;
  if (cell.empty() || cell.size() > kLongestNumber || !(is_digit(cell.back()) || cell.back() == '.')) return {};
  std::string text(cell);
  replace_all(text, "\u2212", "-");
  for (const std::string_view gap : {"\u202F", "\u2009", "\u2019", "'"}) replace_all(text, gap, " ");
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.erase(0, 1);
  if (text.empty() || !(is_digit(text[0]) || text[0] == decimal_mark)) return {};

  const std::size_t end = std::min(text.find_first_of(std::string{decimal_mark, 'e', 'E'}), text.size());
  std::string digits = text.substr(0, end);
  if (!ungroup(digits, ' ') || !ungroup(digits, decimal_mark == '.' ? ',' : '.')) return {};
  if (end < text.size() && text[end] == decimal_mark) text[end] = '.';
  const std::optional<double> value = parsed<double>(digits.append(text, end));
  return value && negative ? -*value : value;
}

}  // namespace

bool looks_like_number(std::string_view text) { return value_with(text, '.') || value_with(text, ','); }

void NumberStyle::learn(std::string_view cell, std::size_t line) {
  if (cell.find_first_of(".,") == std::string_view::npos) return;
  const bool with_point = value_with(cell, '.').has_value();
  if (with_point == value_with(cell, ',').has_value()) return;
  const char mark = with_point ? '.' : ',';
  if (mark_ == mark) return;
  if (mark_) {
    refuse_line(line, excerpt(cell), " needs '", mark, "' as the decimal mark, but line ", learnt_at_, " needs '",
                *mark_, "'; use one throughout");
  }
  mark_ = mark;
  learnt_at_ = line;
}

double NumberStyle::read(std::string_view cell, std::string_view what, std::size_t line) const {
  const std::optional<double> value = value_with(cell, mark_.value_or(semicolons_ ? ',' : '.'));
  if (!value) refuse_line(line, printable(what), " is ", cell.empty() ? "empty" : excerpt(cell) + ", not a number");
  if (!mark_ && contains(cell, semicolons_ ? "." : ",")) {
    refuse_line(line, printable(what), " is ", excerpt(cell),
                ", which could hold a decimal mark or a thousands separator; save the file with commas between cells, "
                "decimal points and no separators");
  }
  return *value;
}

}  // namespace ridgeline::report
