// What names a benchmark case, in suites and in result files alike.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace ridgeline::workloads {

using Shape = std::vector<std::int64_t>;
using OptionValue = std::variant<bool, std::int64_t, std::string>;
using Options = std::map<std::string, OptionValue>;

struct Case {
  std::string suite;
  std::string op;
  Shape shape;
  std::string dtype;
  Options options = {};

  bool operator==(const Case&) const = default;

  bool has_option(const std::string& name, const OptionValue& value = true) const {
    const auto found = options.find(name);
    return found != options.end() && found->second == value;
  }

  std::optional<std::int64_t> number(const std::string& name) const {
    const auto found = options.find(name);
    return found == options.end() ? std::nullopt : std::optional(std::get<std::int64_t>(found->second));
  }
};

// "4096x4096x4096".
std::string text_of(const Shape& shape);

// "b_order=column fast_accumulation": an option that is true stands alone, and one that is false is left out.
std::string text_of(const Options& options);

}  // namespace ridgeline::workloads
