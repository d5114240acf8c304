#include "harness/workloads/case.h"

#include <fmt/format.h>

#include "runtime/text.h"

namespace ridgeline::workloads {

std::string text_of(const Shape& shape) { return fmt::to_string(fmt::join(shape, "x")); }

std::string text_of(const Options& options) {
  std::string text;
  for (const auto& [name, value] : options) {
    if (value == OptionValue(false)) continue;
    text += concat(text.empty() ? "" : " ", name);
    if (const auto* number = std::get_if<std::int64_t>(&value)) text += concat('=', *number);
    if (const auto* word = std::get_if<std::string>(&value)) text += concat('=', *word);
  }
  return text;
}

}  // namespace ridgeline::workloads
