#include "report/documents/fields.h"

#include <algorithm>
#include <cmath>

#include "report/strings.h"

namespace ridgeline::report {
namespace {

std::string csv_cell(const Field& field) {
  if (!field.is_text) return field.value;
  std::string text = with_formula_guards(printable(field.value));
  if (text.find_first_of(",;#\"") == std::string::npos) return text;
  replace_all(text, "\"", "\"\"");
  return '"' + text + '"';
}

// Printable text has nothing else that JSON must escape.
std::string json_string(std::string_view raw) {
  std::string text = printable(raw);
  replace_all(text, "\\", "\\\\");
  replace_all(text, "\"", "\\\"");
  return '"' + text + '"';
}

}  // namespace

Field::Field(std::string_view field_name, std::optional<double> number)
    : name(field_name), value(number && std::isfinite(*number) ? exact(*number) : ""), is_text(false) {}

Field Field::nested(std::string_view name, std::string json) {
  Field field(name, std::nullopt);
  field.value = std::move(json);
  return field;
}

std::string csv_line(std::span<const std::string_view> columns, const Fields& fields) {
  std::string line;
  for (const std::string_view column : columns) {
    const auto field = std::ranges::find(fields, column, &Field::name);
    line.append(field != fields.end() ? csv_cell(*field) : "").append(",");
  }
  line.back() = '\n';
  return line;
}

std::string json_object(const Fields& fields) {
  std::string text = "{";
  for (const Field& field : fields) {
    if (field.value.empty()) continue;
    text.append(text.size() > 1 ? ",\"" : "\"").append(field.name).append("\":");
    text.append(field.is_text ? json_string(field.value) : field.value);
  }
  text += '}';
  return text;
}

std::string json_array(std::span<const std::string> items) {
  return items.empty() ? "[]" : "[\n" + joined(items, ",\n") + "\n]";
}

}  // namespace ridgeline::report
