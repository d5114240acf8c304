#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/workloads/buffer.h"
#include "ridgeline/context.h"

namespace ridgeline::harness {

// Hands out dirty memory between guards, for one stream. It keeps its blocks, so repeating a call allocates nothing:
// a call that has run once can be captured, and adds no memory nodes to the graph.
class GuardedScratch : public ScratchAllocator {
 public:
  explicit GuardedScratch(Device device) : device_(device) {}

  void* allocate(std::size_t bytes, Stream stream) override;
  void release(void* memory, Stream stream) noexcept override;

  // Poisons whatever was handed out, and forgets how much that was.
  void poison();
  // Empty unless something wrote just outside what was handed out since then.
  std::string broken_guard() const;
  // Ends the life of any graph that was captured with this allocator.
  void free_all() { blocks_.clear(); }

 private:
  struct Block {
    workloads::Buffer buffer;
    std::int64_t used = 0;
    bool taken = false;
  };

  Device device_;
  std::vector<Block> blocks_;
};

}  // namespace ridgeline::harness
