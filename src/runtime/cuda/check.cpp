#include "runtime/cuda/check.h"

#include "ridgeline/error.h"
#include "runtime/text.h"

namespace ridgeline::gpu {

void fail_with(cudaError_t status, std::string_view doing) {
  cudaGetLastError();  // clears it, so that a later call is not blamed
  const bool other_card = status == cudaErrorNoKernelImageForDevice;
  const std::string message = concat(doing, " failed: ", cudaGetErrorString(status),
                                     other_card ? "; this build is for another card, so build again on this one" : "");
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  throw DeviceError(message);
}

void* driver_function(const char* name) {
  constexpr unsigned kAsOfCuda12 = 12090;
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, kAsOfCuda12, cudaEnableDefault), name);
  if (function == nullptr) fail<DeviceError>("the CUDA driver lacks ", name, "; install a newer one");
  return function;
}

}  // namespace ridgeline::gpu
