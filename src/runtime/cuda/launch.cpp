#include "runtime/cuda/launch.h"

#include <cudaTypedefs.h>

#include <array>
#include <map>
#include <utility>

#include "runtime/cuda/capture.h"
#include "runtime/cuda/check.h"
#include "runtime/cuda/device.h"

namespace ridgeline::gpu {
namespace {

struct Prepared {
  cudaKernel_t handle = nullptr;
  bool can_wait = false;  // for the previous kernel: PTX for an older card cannot, even when a newer one runs it
};

// Lifts the kernel's limits to the card's.
Prepared prepare(const void* kernel, Device device) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  const bool hopper_code = attributes.ptxVersion >= 90;
  Prepared prepared{.can_wait = hopper_code};
  check(cudaGetKernel(&prepared.handle, kernel), "finding a kernel");
  // For the card, and so for each of its contexts.
  const auto set = [&](cudaFuncAttribute attribute, int value, const char* doing) {
    check(cudaKernelSetAttributeForDevice(prepared.handle, attribute, value, device.index), doing);
  };
  set(cudaFuncAttributeMaxDynamicSharedMemorySize,
      facts_of(device).shared_bytes_per_block - static_cast<int>(attributes.sharedSizeBytes),
      "raising a kernel's shared-memory limit");
  if (hopper_code) set(cudaFuncAttributeNonPortableClusterSizeAllowed, 1, "allowing large clusters");
  return prepared;
}

Prepared prepare_once(const void* kernel, Device device) {
  thread_local std::map<std::pair<const void*, int>, Prepared> prepared;
  const std::pair key{kernel, device.index};
  auto found = prepared.find(key);
  if (found == prepared.end()) found = prepared.emplace(key, prepare(kernel, device)).first;
  return found->second;
}

}  // namespace

// Through the driver, which spares an eager call the runtime's own look-ups.
void launch_untyped(const void* kernel, const LaunchShape& shape, const Context& context, const void* parameters) {
  static const auto launch = reinterpret_cast<PFN_cuLaunchKernelEx_v11060>(driver_function("cuLaunchKernelEx"));
  const Prepared prepared = prepare_once(kernel, context.device);
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  const Ahead ahead = prepared.can_wait ? what_is_ahead(context.stream) : Ahead::unknown;
  // Behind a kernel that does not let the next one start, the attribute only adds half a microsecond.
  if (prepared.can_wait && ahead != Ahead::other_work) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  }
  const CUlaunchConfig config{.gridDimX = shape.grid.x,
                              .gridDimY = shape.grid.y,
                              .gridDimZ = shape.grid.z,
                              .blockDimX = shape.block.x,
                              .blockDimY = shape.block.y,
                              .blockDimZ = shape.block.z,
                              .sharedMemBytes = static_cast<unsigned>(shape.shared_bytes),
                              .hStream = context.stream,
                              .attrs = attributes.data(),
                              .numAttrs = count};
  void* argument = const_cast<void*>(parameters);
  const CUresult status = launch(&config, reinterpret_cast<CUfunction>(prepared.handle), &argument, nullptr);
  check(static_cast<cudaError_t>(status), "launching a kernel");  // the two number their errors alike
  if (ahead != Ahead::unknown) note_own_kernel(context.stream);
}

}  // namespace ridgeline::gpu
