// Builds error messages without a formatting library, which the kernel library does not depend on.
#pragma once

#include <ostream>
#include <sstream>
#include <string>

#include "ridgeline/context.h"
#include "ridgeline/tensor.h"

namespace ridgeline {

std::ostream& operator<<(std::ostream& stream, const Dims& dims);
inline std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << name_of(dtype); }
inline std::ostream& operator<<(std::ostream& stream, Device device) { return stream << name_of(device); }
inline std::ostream& operator<<(std::ostream& stream, Backend backend) { return stream << name_of(backend); }

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

// Out of line, so that a check that passes costs a branch and no more.
template <class Exception, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Exception(concat(parts...));
}

}  // namespace ridgeline
