#include "harness/workloads/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <mutex>
#include <utility>

#include "ridgeline/error.h"
#include "runtime/cuda/check.h"
#include "runtime/cuda/device.h"
#include "runtime/parallel.h"
#include "runtime/portable.h"
#include "runtime/text.h"

namespace ridgeline::workloads {
namespace {

constexpr std::int64_t kHugePage = std::int64_t{2} << 20;

void* allocate_on_host(std::int64_t bytes) {
  const std::int64_t alignment = bytes < kHugePage ? std::int64_t{ScratchAllocator::kAlignment} : kHugePage;
  const auto size = static_cast<std::size_t>(round_up(bytes, alignment));
  void* memory = std::aligned_alloc(static_cast<std::size_t>(alignment), size);
  if (memory == nullptr) fail<OutOfMemory>("allocating ", bytes, " bytes on the host failed");
  if (alignment == kHugePage) madvise(memory, size, MADV_HUGEPAGE);  // page faults would cost more than the filling
  return memory;
}

void copy(void* to, const void* from, std::int64_t bytes, Device device) {
  if (device.kind == Device::Kind::cpu) {
    std::memcpy(to, from, static_cast<std::size_t>(bytes));
    return;
  }
  const gpu::DeviceGuard guard(device);
  synchronize(device);
  gpu::check(cudaMemcpy(to, from, static_cast<std::size_t>(bytes), cudaMemcpyDefault), "copying memory");
  synchronize(device);  // an upload may return before it has arrived
}

// Calls use(offset, piece) for each piece of `bytes`, until it returns false. Pieces are of pinned memory where there
// is any, which a card reaches several times faster than the ordinary kind.
template <class Use>
void in_pieces(std::int64_t bytes, Device device, Use use) {
  constexpr std::int64_t kPieceBytes = std::int64_t{64} << 20;
  static std::mutex mutex;
  static std::byte* const staging = static_cast<std::byte*>(allocate_on_host(kPieceBytes));
  static bool tried_pinning = false;
  const std::scoped_lock lock(mutex);
  if (device.kind == Device::Kind::cuda && !std::exchange(tried_pinning, true)) {
    const gpu::DeviceGuard guard(device);
    if (cudaHostRegister(staging, kPieceBytes, cudaHostRegisterPortable) != cudaSuccess) cudaGetLastError();
  }
  for (std::int64_t offset = 0; offset < bytes; offset += kPieceBytes) {
    if (!use(offset, std::span(staging, static_cast<std::size_t>(std::min(kPieceBytes, bytes - offset))))) return;
  }
}

void copy_on_host(std::byte* to, const std::byte* from, std::int64_t bytes) {
  parallel_for(bytes, 2 * kHugePage,
               [&](std::int64_t begin, std::int64_t end) { std::copy(from + begin, from + end, to + begin); });
}

}  // namespace

void synchronize(Device device) {
  if (device.kind == Device::Kind::cpu) return;
  const gpu::DeviceGuard guard(device);
  gpu::check(cudaDeviceSynchronize(), "running on the card");
}

std::int64_t memory_limit(Device device) {
  std::int64_t limit = gpu::facts_of(device).memory_bytes;
  if (device.kind == Device::Kind::cuda) return limit;
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (std::int64_t allowed = 0; std::ifstream(path) >> allowed) limit = std::min(limit, allowed);
  }
  return limit;
}

Buffer::Buffer(Device device, std::int64_t bytes) : device_(device), size_(bytes) {
  if (device.kind == Device::Kind::cpu) {
    data_ = {static_cast<std::byte*>(allocate_on_host(bytes)), std::free};
    return;
  }
  const gpu::DeviceGuard guard(device);
  void* memory = nullptr;
  gpu::check(cudaMalloc(&memory, static_cast<std::size_t>(bytes)), concat("allocating ", bytes, " bytes on ", device));
  data_ = {static_cast<std::byte*>(memory), [](void* owned) { cudaFree(owned); }};
}

void Buffer::poison() {
  if (device_.kind == Device::Kind::cpu) {
    parallel_for(size_, kHugePage,
                 [&](std::int64_t begin, std::int64_t end) { std::fill(data() + begin, data() + end, kPoison); });
    return;
  }
  const gpu::DeviceGuard guard(device_);
  synchronize(device_);
  gpu::check(cudaMemset(data(), static_cast<int>(kPoison), static_cast<std::size_t>(size_)), "filling memory");
  synchronize(device_);
}

void Buffer::copy_from(const Buffer& source) {
  const bool uploads = device_.kind == Device::Kind::cuda;
  const Device card = uploads ? device_ : source.device_;
  if (device_.kind == source.device_.kind) return copy(data(), source.data(), size_, card);
  in_pieces(size_, card, [&](std::int64_t offset, std::span<std::byte> piece) {
    if (uploads) {
      copy_on_host(piece.data(), source.data() + offset, std::ssize(piece));
      copy(data() + offset, piece.data(), std::ssize(piece), card);
    } else {
      source.read(offset, piece);
      copy_on_host(data() + offset, piece.data(), std::ssize(piece));
    }
    return true;
  });
}

Buffer Buffer::repeated(std::int64_t stride, int count) const {
  Buffer all(device_, stride * count);
  copy(all.data(), data(), size_, device_);
  for (int made = 1; made < count; made *= 2)
    copy(all.data() + (made * stride), all.data(), std::min(made, count - made) * stride, device_);
  return all;
}

void Buffer::read(std::int64_t offset, std::span<std::byte> host) const {
  copy(host.data(), data() + offset, std::ssize(host), device_);
}

std::optional<std::int64_t> Buffer::first_difference(const Buffer& host) const {
  std::optional<std::int64_t> first;
  in_pieces(size_, device_, [&](std::int64_t offset, std::span<std::byte> piece) {
    read(offset, piece);
    const std::byte* const expected = host.data() + offset;
    std::atomic<bool> differs = false;
    parallel_for(std::ssize(piece), 2 * kHugePage, [&](std::int64_t begin, std::int64_t end) {
      if (std::memcmp(piece.data() + begin, expected + begin, static_cast<std::size_t>(end - begin)) != 0)
        differs = true;
    });
    if (differs) first = offset + (std::mismatch(piece.begin(), piece.end(), expected).first - piece.begin());
    return !first;
  });
  return first;
}

}  // namespace ridgeline::workloads
