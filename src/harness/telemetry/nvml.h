#pragma once

#include <nvml.h>

#include <functional>

namespace ridgeline::harness::nvml {

// Gives a function by its name, or null. Throws Unsupported if there is no library.
using Library = std::function<void*(const char* name)>;

// The driver's own.
void* system_library(const char* name);

// A function's name, with the type that nvml.h gives it.
template <class Function>
struct Named {
  const char* name;
};

}  // namespace ridgeline::harness::nvml
