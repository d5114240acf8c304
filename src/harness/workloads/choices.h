#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>

#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::workloads {

// "a, b, c".
template <class Range, class Name = std::identity>
std::string list_of(const Range& items, Name name = {}) {
  std::string text;
  for (const auto& item : items) text += concat(text.empty() ? "" : ", ", std::invoke(name, item));
  return text;
}

// The item of that name. Throws InvalidArgument with the choices if there is none.
template <class Range, class Name>
const auto& choose(std::string_view kind, std::string_view wanted, const Range& items, Name name) {
  const auto found = std::ranges::find(items, wanted, name);
  if (found == std::ranges::end(items)) {
    fail<InvalidArgument>("there is no ", kind, " '", wanted, "'; choose from ", list_of(items, name));
  }
  return *found;
}

}  // namespace ridgeline::workloads
