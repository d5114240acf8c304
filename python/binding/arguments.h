// How the ops take their arguments: arrays first and the back end last, as the registered torch ops do too.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <type_traits>

#include "ridgeline/error.h"
#include "ridgeline/tensor.h"
#include "runtime/shapes.h"
#include "runtime/text.h"

namespace ridgeline::python {

namespace nb = nanobind;

using Name = std::string_view;
using Array = nb::handle;

// Spelt out so that None reaches the op, which accepts it or says which argument it was.
template <auto function>
void bind(nb::module_& module, const char* name) {
  [&]<class Result, class... Arguments>(Result (*)(Arguments...)) {
    module.def(name, function, (static_cast<void>(sizeof(Arguments)), nb::arg().none())...);
  }(function);
}

template <class Value>
Value option_of(const char* op, const char* name, nb::handle given) {
  Value value{};
  if (nb::try_cast(given, value)) return value;
  const char* const wanted = std::is_same_v<Value, bool> ? "True or False"
                             : std::is_integral_v<Value> ? "an integer"
                                                         : "a number";
  throw nb::type_error(concat(op, ": ", name, " is ", nb::repr(given).c_str(), "; it must be ", wanted).c_str());
}

template <class Value>
std::optional<Value> option_unless_none(const char* op, const char* name, nb::handle given) {
  return given.is_none() ? std::nullopt : std::optional(option_of<Value>(op, name, given));
}

// For an enumeration of two values, named in their order.
template <class Enum>
Enum choice_of(const char* op, const char* name, nb::handle given, Name first, Name second) {
  Name text;
  if (!nb::try_cast(given, text) || (text != first && text != second)) {
    fail<InvalidArgument>(op, ": ", name, " is ", nb::repr(given).c_str(), "; use '", first, "' or '", second, "'");
  }
  return static_cast<Enum>(text == second);
}

inline std::optional<Dims> broadcast(const Dims& one, const Dims& other) {
  Dims shape = one.size() > other.size() ? one : other;
  for (int i = -std::min(one.size(), other.size()); i < 0; ++i) {
    if (one[i] != other[i] && one[i] != 1 && other[i] != 1) return std::nullopt;
    shape[i] = one[i] == 1 ? other[i] : one[i];
  }
  return shape;
}

}  // namespace ridgeline::python
