#include "harness/telemetry/nvml.h"

#include <dlfcn.h>

#include "ridgeline/error.h"

namespace ridgeline::harness::nvml {

void* system_library(const char* name) {
  static void* const library = [] {
    void* found = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    return found != nullptr ? found : dlopen("/usr/lib/wsl/lib/libnvidia-ml.so.1", RTLD_LAZY);
  }();
  if (library == nullptr) throw Unsupported("libnvidia-ml.so.1 was not found");
  return dlsym(library, name);
}

}  // namespace ridgeline::harness::nvml
