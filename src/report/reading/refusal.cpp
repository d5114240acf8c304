#include "report/reading/refusal.h"

#include <cmath>

#include "report/strings.h"

namespace ridgeline::report {

std::string excerpt(std::string_view text) { return "'" + shortened(printable(text.substr(0, 400)), 60) + "'"; }

std::string limited(std::string_view text, Place place, std::size_t longest) {
  if (text.size() > longest) refuse_at(place, excerpt(text), " is longer than the limit of ", longest, " bytes");
  return std::string(text);
}

double plausible(double value, std::string_view what, Place place) {
  if (value < 0) refuse_at(place, what, " is ", value, ", but cannot be negative");
  if (value != 0 && !(value >= 1e-12 && value <= 1e24)) {
    refuse_at(place, what, " is ", value, ", outside the limits of 1e-12 and 1e24");
  }
  return value;
}

double positive(double value, std::string_view what, Place place) {
  if (value <= 0) refuse_at(place, what, " is ", value, ", but must be above zero");
  return plausible(value, what, place);
}

std::int64_t whole_number(double value, std::string_view what, Place place) {
  if (value != std::floor(value) || std::abs(value) > 1e15) {
    refuse_at(place, printable(what), " is ", value, ", but must be a whole number of at most 1e15");
  }
  return static_cast<std::int64_t>(value);
}

}  // namespace ridgeline::report
