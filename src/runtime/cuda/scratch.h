#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>

#include "ridgeline/context.h"

namespace ridgeline::gpu {

// One block of dirty memory on the context's device, for the work that is queued while this lives.
class Scratch {
 public:
  // A pointer to be set to room for that many elements, or to null for none.
  struct Array {
    template <class Element>
    Array(Element*& target, std::int64_t count)
        : pointer(static_cast<void*>(&target)), bytes(count * std::int64_t{sizeof(Element)}) {}

    void* pointer;
    std::int64_t bytes;
  };

  Scratch() = default;
  Scratch(const Context& context, std::initializer_list<Array> arrays);

 private:
  struct Release {
    const Context* context;
    void operator()(std::byte* data) const;
  };

  std::unique_ptr<std::byte, Release> data_;
};

}  // namespace ridgeline::gpu
