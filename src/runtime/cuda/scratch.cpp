#include "runtime/cuda/scratch.h"

#include <cstring>
#include <map>
#include <mutex>

#include "ridgeline/error.h"
#include "runtime/cuda/check.h"
#include "runtime/portable.h"
#include "runtime/text.h"

namespace ridgeline::gpu {
namespace {

// CUDA's default pool returns its memory at every synchronisation, which would put a slow allocation in each step of a
// program. Changing that pool would affect the whole process, so scratch has its own.
cudaMemPool_t create_pool(int device) {
  std::uint64_t bytes_kept = std::uint64_t{256} << 20;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {.type = cudaMemLocationTypeDevice, .id = device};

  // The first call may come during a graph capture, which forbids this in its stricter modes.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  cudaMemPool_t pool = nullptr;
  cudaError_t status = cudaMemPoolCreate(&pool, &properties);
  if (status == cudaSuccess) status = cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &bytes_kept);
  cudaThreadExchangeStreamCaptureMode(&mode);
  check(status, "creating the scratch pool");
  return pool;
}

cudaMemPool_t pool_of(int device) {
  static std::mutex mutex;
  static std::map<int, cudaMemPool_t> pools;
  const std::scoped_lock lock(mutex);
  auto& pool = pools[device];
  if (pool == nullptr) pool = create_pool(device);
  return pool;
}

void* allocate(const Context& context, std::size_t bytes) {
  void* data = nullptr;
  if (context.allocator == nullptr) {
    if (context.device.kind == Device::Kind::cpu) return ::operator new(bytes);
    const cudaError_t status = cudaMallocFromPoolAsync(&data, bytes, pool_of(context.device.index), context.stream);
    if (status != cudaSuccess) fail_with(status, concat("allocating ", bytes, " bytes of scratch"));
    return data;
  }
  data = context.allocator->allocate(bytes, context.stream);
  if (data == nullptr) fail<OutOfMemory>("the scratch allocator has no ", bytes, " bytes to give");
  if (reinterpret_cast<std::uintptr_t>(data) % ScratchAllocator::kAlignment != 0) {
    context.allocator->release(data, context.stream);
    fail<InvalidArgument>("the scratch allocator gave ", data, ", which is not aligned to ",
                          ScratchAllocator::kAlignment, " bytes");
  }
  return data;
}

}  // namespace

Scratch::Scratch(const Context& context, std::initializer_list<Array> arrays) {
  std::int64_t bytes = 0;
  const auto place = [&](const Array& array) {
    if (array.bytes > 0) bytes = round_up(bytes, ScratchAllocator::kAlignment) + array.bytes;
    return bytes - array.bytes;
  };
  for (const Array& array : arrays) place(array);
  if (bytes > 0) data_ = {static_cast<std::byte*>(allocate(context, static_cast<std::size_t>(bytes))), {&context}};
  bytes = 0;
  for (const Array& array : arrays) {
    const std::byte* const start = array.bytes > 0 ? data_.get() + place(array) : nullptr;
    std::memcpy(array.pointer, static_cast<const void*>(&start), sizeof(start));
  }
}

void Scratch::Release::operator()(std::byte* data) const {
  if (context->allocator != nullptr) {
    context->allocator->release(data, context->stream);
  } else if (context->device.kind == Device::Kind::cpu) {
    ::operator delete(data);
  } else {
    cudaFreeAsync(data, context->stream);
  }
}

}  // namespace ridgeline::gpu
