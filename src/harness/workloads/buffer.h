#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "ridgeline/context.h"

namespace ridgeline::workloads {

// Fills whatever must not be read or written. It is NaN in every floating-point dtype.
constexpr std::byte kPoison{0xFF};

// The poisoned bytes on each side of a tensor or a block of scratch.
constexpr std::int64_t kGuardBytes = 4096;

// Returns once all work on the device has ended, and throws DeviceError if any of it failed.
void synchronize(Device device);

// What this process may use of the device's memory: on the host, no more than its container allows.
std::int64_t memory_limit(Device device);

// Memory on either kind of device, aligned to 256 bytes. Each operation is ordered with the work of every stream, so
// none may be used during a graph capture.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Device device, std::int64_t bytes);

  std::byte* data() const { return data_.get(); }
  std::int64_t size() const { return size_; }
  Device device() const { return device_; }

  void poison();
  // Both buffers have the same size.
  void copy_from(const Buffer& source);
  // That many copies of this buffer, each `stride` after the one before.
  Buffer repeated(std::int64_t stride, int count) const;
  void read(std::int64_t offset, std::span<std::byte> host) const;
  // The offset of the first byte that differs from those of a host buffer of the same size.
  std::optional<std::int64_t> first_difference(const Buffer& host) const;

 private:
  Device device_;
  std::int64_t size_ = 0;
  std::unique_ptr<std::byte, void (*)(void*)> data_{nullptr, nullptr};
};

}  // namespace ridgeline::workloads
