#pragma once

#include <optional>
#include <string>

#include "ridgeline/context.h"
#include "runtime/device_facts.h"

namespace ridgeline::gpu {

// Read once a process. Throws DeviceError where CUDA is unusable, and InvalidArgument for a card that is not there.
const DeviceFacts& facts_of(Device device);

// The same for a device that is to run kernels, so it also throws Unsupported for a card that is too old.
// Only this counts the clusters, and on a green context's stream it has only that context's SMs.
const DeviceFacts& supported_facts_of(const Context& context);

// Empty where there is a card.
const std::string& why_no_cuda_device();

// The device that owns the memory. Empty if every device can reach it, as with managed or pinned memory.
// Never starts CUDA, so a CPU-only program stays one.
std::optional<Device> owner_of(const void* pointer);

// While this lives, owner_of on its thread gives `device` without asking the driver. It is for a caller that has each
// tensor's device from the library that allocated it, and has compared them.
class KnownOwner {
 public:
  explicit KnownOwner(Device device);
  ~KnownOwner();
  KnownOwner(const KnownOwner&) = delete;
  KnownOwner& operator=(const KnownOwner&) = delete;

 private:
  std::optional<Device> outer_;
};

// Makes a CUDA device current for a scope. Does nothing for the CPU, or if any context of that device is current.
class DeviceGuard {
 public:
  explicit DeviceGuard(Device device);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  std::optional<int> previous_;
  void* previous_context_ = nullptr;
};

}  // namespace ridgeline::gpu
