#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

namespace ridgeline::gpu {

// Throws OutOfMemory or DeviceError, as "<doing> failed: <CUDA's reason>".
[[noreturn]] void fail_with(cudaError_t status, std::string_view doing);

inline void check(cudaError_t status, std::string_view doing) {
  if (status != cudaSuccess) fail_with(status, doing);
}

// A driver function by name. It comes through the runtime, so nothing links against the driver's library.
void* driver_function(const char* name);

}  // namespace ridgeline::gpu
