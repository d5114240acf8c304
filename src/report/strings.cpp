#include "report/strings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace ridgeline::report {
namespace {

constexpr bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

// Removes the first character, or one byte and gives zero if that starts none.
char32_t take_character(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text.front());
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  const std::size_t more = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
  if (lead < 0xC0 || lead > 0xF4 || text.size() < more) return 0;
  char32_t code = lead & (0x3F >> more);
  for (const char byte : text.substr(0, more)) {
    if (!continues_character(byte)) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  text.remove_prefix(more);
  constexpr std::array<char32_t, 4> kLeast{0, 0x80, 0x800, 0x10000};
  return code < kLeast.at(more) || code > 0x10FFFF ? 0 : code;
}

bool is_printable(char32_t code) {
  const auto within = [&](char32_t first, char32_t last) { return code >= first && code <= last; };
  // Controls, line separators and direction overrides, then what XML forbids.
  return !(code < 0x20 || within(0x7F, 0x9F) || within(0x2028, 0x202E) || within(0x2066, 0x2069) ||
           within(0xD800, 0xDFFF) || within(0xFFFE, 0xFFFF));
}

bool starts_cell(std::string_view text, std::size_t at) { return at == 0 || text[at - 1] == ';'; }

bool needs_guard(std::string_view cell) {
  const std::size_t first = cell.find_first_not_of(" \"'");
  return first != std::string_view::npos && contains("=+-@", cell.substr(first, 1));
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::array<std::string_view, 6> kSpaces{" ", "\t", "\n", "\u00A0", "\u200B", "\uFEFF"};
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : kSpaces) {
      while (text.starts_with(space)) text.remove_prefix(space.size());
      while (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = is_letter(c) ? static_cast<char>(c | 0x20) : c;
  return lower;
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  if (!contains(text, from)) return;
  std::string result;
  std::size_t done = 0;
  for (std::size_t at = 0; (at = text.find(from, done)) != std::string::npos; done = at + from.size()) {
    result.append(text, done, at - done).append(to);
  }
  text = std::move(result.append(text, done));
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (std::size_t at = 0; (at = text.find(separator)) != std::string_view::npos; text.remove_prefix(at + 1)) {
    pieces.push_back(trimmed(text.substr(0, at)));
  }
  pieces.push_back(trimmed(text));
  return pieces;
}

std::string joined(std::span<const std::string> parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (!part.empty()) text.append(text.empty() ? "" : separator).append(part);
  }
  return text;
}

std::string slug(std::string_view text) {
  std::string result;
  for (const char c : lower_case(text)) {
    if (is_letter(c) || is_digit(c)) {
      result += c;
    } else if (!result.empty() && result.back() != '-') {
      result += '-';
    }
  }
  if (result.ends_with('-')) result.pop_back();
  return result;
}

std::string printable(std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; })) return std::string(text);
  std::string result;
  while (!text.empty()) {
    const std::string_view before = text;
    const char32_t code = take_character(text);
    if (is_printable(code)) {
      result += before.substr(0, before.size() - text.size());
    } else {
      result += code == '\n' || code == '\r' || code == '\t' ? " " : "\uFFFD";
    }
  }
  return result;
}

std::size_t character_count(std::string_view text) {
  return text.size() - std::ranges::count_if(text, continues_character);
}

std::string shortened(std::string_view text, std::size_t characters) {
  if (character_count(text) <= characters) return std::string(text);
  std::string_view rest = text;
  for (std::size_t i = 1; i < characters; ++i) take_character(rest);
  return std::string(text.substr(0, text.size() - rest.size())) + "…";
}

std::string with_formula_guards(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (starts_cell(text, i) && needs_guard(text.substr(i))) result += '\'';
    result += text[i];
  }
  return result;
}

std::string without_formula_guards(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (!(starts_cell(text, i) && text[i] == '\'' && needs_guard(text.substr(i + 1)))) result += text[i];
  }
  return result;
}

std::string figure(double value) {
  int decimals = 0;
  while (decimals < 6 && value != 0 && std::abs(value) < std::pow(10, 2 - decimals)) ++decimals;
  return fixed(value, decimals);
}

std::string fixed(double value, int decimals) { return fmt::format("{:.{}f}", value, decimals); }

std::string exact(double value) {
  std::array<char, 32> digits;
  return value == std::floor(value)
             ? fixed(value, 0)
             : std::string(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace ridgeline::report
