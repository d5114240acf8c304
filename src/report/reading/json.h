// Reads JSON within limits, and takes values from it with messages that say where they are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "report/reading/refusal.h"

namespace ridgeline::report {

// A view of a value in a tree. The accessors throw BadLine if the value is absent or of another kind.
struct JsonView {
  const nlohmann::json& value;
  std::string path = {};  // such as "rows[3].shape"
  std::string_view key = {};

  // A member that is null counts as absent. Letter case is ignored.
  std::optional<JsonView> find(std::string_view name) const;
  JsonView at(std::string_view name) const;

  bool flag() const;
  double number() const;
  std::int64_t whole() const { return whole_number(number(), "it", path); }
  std::string text(std::size_t longest = kLongestName) const;
  std::vector<JsonView> elements() const;
  std::vector<JsonView> members() const;

  // These give `otherwise`, or zero, if the member is absent.
  std::string text_at(std::string_view name, const std::string& otherwise = "",
                      std::size_t longest = kLongestName) const;
  double amount_at(std::string_view name) const;
};

// The elements of the outermost object's "rows" go to `take_row` one by one, and are not kept. Throws BadLine.
nlohmann::json parse_json(std::string_view text, const std::function<void(const JsonView&)>& take_row);

}  // namespace ridgeline::report
