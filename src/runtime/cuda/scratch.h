#pragma once

#include <cstdint>

#include "ridgeline/context.h"

namespace ridgeline::gpu {

// Dirty device memory from the context's allocator, for the kernels that are queued while this lives.
class Scratch {
 public:
  Scratch(const Context& context, std::int64_t bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // Null if no bytes were asked for.
  void* data() const { return data_; }

 private:
  const Context& context_;
  void* data_ = nullptr;
};

}  // namespace ridgeline::gpu
