// Small helpers for UTF-8 text and for numbers as tables show them.
#pragma once

#include <charconv>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ridgeline::report {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// Without spaces of any kind at its ends.
std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);
void replace_all(std::string& text, std::string_view from, std::string_view to);
// The pieces are trimmed.
std::vector<std::string_view> split(std::string_view text, char separator);
// Empty parts are left out.
std::string joined(std::span<const std::string> parts, std::string_view separator);
inline std::string joined(std::initializer_list<std::string> parts, std::string_view separator) {
  return joined(std::span(parts.begin(), parts.size()), separator);
}

// Lower-case letters and digits, with a hyphen for each run of anything else: "Median (us)" gives "median-us".
std::string slug(std::string_view text);

// One line of valid UTF-8 in which nothing can steer a terminal or reorder the text round it.
std::string printable(std::string_view text);
std::size_t character_count(std::string_view text);
// Ends in an ellipsis if it had more characters than that.
std::string shortened(std::string_view text, std::size_t characters);

// Puts an apostrophe wherever a spreadsheet would see a formula begin, also one that parts cells at semicolons.
std::string with_formula_guards(std::string_view text);
std::string without_formula_guards(std::string_view text);

// Empty unless the whole text is such a number.
template <class Number>
std::optional<Number> parsed(std::string_view text) {
  Number value{};
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && stop == text.end() ? std::optional(value) : std::nullopt;
}

// At least three significant digits, and no exponent.
std::string figure(double value);
std::string fixed(double value, int decimals);
// The fewest digits that read back as the same number.
std::string exact(double value);
// "1 case", "2 cases".
std::string counted(std::size_t count, std::string_view noun);

}  // namespace ridgeline::report
