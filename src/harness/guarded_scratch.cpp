#include "harness/guarded_scratch.h"

#include <algorithm>
#include <array>

#include "runtime/text.h"

namespace ridgeline::harness {

using workloads::kGuardBytes;

void* GuardedScratch::allocate(std::size_t bytes, Stream /*stream*/) {
  const auto wanted = static_cast<std::int64_t>(bytes);
  const std::int64_t size = wanted + (2 * kGuardBytes);
  // The first that fits: blocks are only ever appended, so a repeated call is given the same ones.
  auto block = std::ranges::find_if(blocks_, [&](const Block& one) { return !one.taken && one.buffer.size() >= size; });
  if (block == blocks_.end()) {
    block = blocks_.insert(block, {workloads::Buffer(device_, size)});
    block->buffer.poison();
  }
  block->taken = true;
  block->used = std::max(block->used, wanted);
  return block->buffer.data() + kGuardBytes;
}

void GuardedScratch::release(void* memory, Stream /*stream*/) noexcept {
  for (Block& block : blocks_) {
    if (block.buffer.data() + kGuardBytes == memory) block.taken = false;
  }
}

void GuardedScratch::poison() {
  for (Block& block : blocks_) {
    if (block.used > 0) block.buffer.poison();
    block.used = 0;
  }
}

std::string GuardedScratch::broken_guard() const {
  for (const Block& block : blocks_) {
    if (block.used == 0) continue;
    for (const std::int64_t offset : {std::int64_t{0}, kGuardBytes + block.used}) {
      std::array<std::byte, kGuardBytes> guard;
      block.buffer.read(offset, guard);
      if (std::ranges::count(guard, workloads::kPoison) == kGuardBytes) continue;
      return concat("a guard byte ", offset == 0 ? "before " : "after ", block.used,
                    " bytes of scratch was overwritten");
    }
  }
  return {};
}

}  // namespace ridgeline::harness
