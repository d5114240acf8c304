#include "report/importers/spellings.h"

#include <array>
#include <map>
#include <utility>

#include "report/inputs.h"
#include "report/reading/refusal.h"
#include "report/strings.h"

namespace ridgeline::report {

double microseconds_in_unit_of(std::string name, std::size_t line) {
  for (const std::string_view micro : {"\u00B5", "\u03BC", "\u039C"}) replace_all(name, micro, "u");
  constexpr std::array<std::pair<std::string_view, double>, 4> kUnits{
      {{"-ns", 1e-3}, {"-us", 1}, {"-ms", 1e3}, {"-s", 1e6}}};
  const std::string words = "-" + slug(name);
  for (const auto& [unit, microseconds] : kUnits) {
    if (words.ends_with(unit) && !contains(name, "/")) return microseconds;
  }
  refuse_line(line, excerpt(name), " names no unit of time; call it 'Median (us)', or use ns, ms or s");
}

std::string dtype_spelt_as_ours(std::string_view text) {
  static const std::map<std::string, std::string> kNames{
      {"float16", "fp16"}, {"half", "fp16"},          {"bfloat16", "bf16"},   {"float32", "fp32"},
      {"float64", "fp64"}, {"f16", "fp16"},           {"f32", "fp32"},        {"f64", "fp64"},
      {"s8", "int8"},      {"float8_e4m3fn", "e4m3"}, {"float8_e5m2", "e5m2"}};
  std::string name = lower_case(text);
  replace_all(name, "torch.", "");
  return kNames.contains(name) ? kNames.at(name) : name;
}

workloads::Shape shape_from(const std::string& cell, const NumberStyle& numbers, std::size_t line) {
  std::string text = lower_case(cell);
  if (text.starts_with('(') || text.starts_with('[')) {
    std::erase_if(text, [](char c) { return contains("()[]", {&c, 1}); });
    if (text.ends_with(',')) text.pop_back();
    replace_all(text, ",", "x");
  }
  replace_all(text, "×", "x");
  workloads::Shape shape;
  if (text.empty()) return shape;
  for (const std::string_view extent : split(text, 'x')) {
    if (!looks_like_number(extent) || shape.size() == kMostExtents) {
      refuse_line(line, "the shape is ", excerpt(cell), "; write up to ", kMostExtents, " extents, as 32x127");
    }
    const double value = plausible(numbers.read(extent, "an extent", line), "an extent", line);
    shape.push_back(whole_number(value, "an extent", line));
  }
  return shape;
}

workloads::OptionValue option_from(std::string_view text) {
  if (const std::optional<std::int64_t> number = parsed<std::int64_t>(text)) return *number;
  std::string word(text);
  replace_all(word, " ", "_");
  return word;
}

}  // namespace ridgeline::report
