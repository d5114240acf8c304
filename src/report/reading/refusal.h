#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::report {

// A fault at a place in a file. Whoever knows the file's name puts that in front.
class BadLine : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

// A line's number, or a path in JSON, which is empty for the whole file.
using Place = std::variant<std::size_t, std::string_view>;

template <class... Parts>
[[noreturn]] void refuse_line(std::size_t line, const Parts&... cause) {
  fail<BadLine>("line ", line, ": ", cause...);
}

template <class... Parts>
[[noreturn]] void refuse_at(Place place, const Parts&... cause) {
  const auto* path = std::get_if<std::string_view>(&place);
  if (path == nullptr) refuse_line(std::get<std::size_t>(place), cause...);
  fail<BadLine>(*path, path->empty() ? "" : ": ", cause...);
}

// A file's text as a message quotes it.
std::string excerpt(std::string_view text);

// A name is repeated in every row and chart that it labels, so its length is limited.
constexpr std::size_t kLongestName = 200;
constexpr std::size_t kLongestRemark = 10000;
std::string limited(std::string_view text, Place place, std::size_t longest = kLongestName);

// Refuses a measurement that is negative, or so large or small that ratios of it would overflow.
double plausible(double value, std::string_view what, Place place);
double positive(double value, std::string_view what, Place place);
std::int64_t whole_number(double value, std::string_view what, Place place);

}  // namespace ridgeline::report
