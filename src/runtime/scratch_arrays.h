// Several arrays in one block of scratch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/cuda/scratch.h"
#include "runtime/portable.h"

namespace ridgeline::ops {

// Reserve each array, then allocate, then ask for them.
class ScratchArrays {
 public:
  std::int64_t reserve(std::int64_t bytes) {
    if (bytes > 0) bytes_ = round_up(bytes_, ScratchAllocator::kAlignment) + bytes;
    return bytes_ - bytes;
  }

  void allocate(const Context& context) {
    if (context.device.kind == Device::Kind::cpu) {
      on_host_.resize(static_cast<std::size_t>(bytes_));
      data_ = on_host_.data();
    } else {
      data_ = static_cast<std::byte*>(on_card_.emplace(context, bytes_).data());
    }
  }

  template <class Element = std::byte>
  Element* at(std::int64_t offset) const {
    return reinterpret_cast<Element*>(data_ + offset);
  }

 private:
  std::int64_t bytes_ = 0;
  std::byte* data_ = nullptr;
  std::vector<std::byte> on_host_;
  std::optional<gpu::Scratch> on_card_;
};

}  // namespace ridgeline::ops
