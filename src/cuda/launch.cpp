#include "cuda/launch.h"

#include <array>
#include <map>
#include <utility>

#include "cuda/check.h"
#include "cuda/device.h"

namespace ridgeline::gpu {
namespace {

// Lifts the kernel's limits to the card's. Returns whether its code can wait for the previous kernel: PTX for an older
// card cannot, even when a newer one runs it.
bool prepare(const void* kernel, Device device) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  const int dynamic_bytes =
      supported_facts_of(device).shared_bytes_per_block - static_cast<int>(attributes.sharedSizeBytes);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic_bytes),
        "raising a kernel's shared-memory limit");
  const bool hopper_code = attributes.ptxVersion >= 90;
  if (hopper_code) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1), "allowing large clusters");
  }
  return hopper_code;
}

bool prepare_once(const void* kernel, Device device) {
  thread_local std::map<std::pair<const void*, int>, bool> prepared;
  const std::pair key{kernel, device.index};
  auto found = prepared.find(key);
  if (found == prepared.end()) found = prepared.emplace(key, prepare(kernel, device)).first;
  return found->second;
}

}  // namespace

void launch_untyped(const void* kernel, const LaunchShape& shape, const Context& context, const void* parameters) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (prepare_once(kernel, context.device)) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config{.gridDim = shape.grid,
                                  .blockDim = shape.block,
                                  .dynamicSmemBytes = static_cast<std::size_t>(shape.shared_bytes),
                                  .stream = context.stream,
                                  .attrs = attributes.data(),
                                  .numAttrs = count};
  void* argument = const_cast<void*>(parameters);
  check(cudaLaunchKernelExC(&config, kernel, &argument), "launching a kernel");
}

}  // namespace ridgeline::gpu
