#include "runtime/cuda/scratch.h"

#include <map>
#include <mutex>

#include "ridgeline/error.h"
#include "runtime/cuda/check.h"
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

}  // namespace

Scratch::Scratch(const Context& context, std::int64_t bytes) : context_(context) {
  if (bytes == 0) return;
  const auto size = static_cast<std::size_t>(bytes);
  if (context.allocator == nullptr) {
    const cudaError_t status = cudaMallocFromPoolAsync(&data_, size, pool_of(context.device.index), context.stream);
    if (status != cudaSuccess) fail_with(status, concat("allocating ", bytes, " bytes of scratch"));
    return;
  }
  data_ = context.allocator->allocate(size, context.stream);
  if (data_ == nullptr) fail<OutOfMemory>("the scratch allocator has no ", bytes, " bytes to give");
  if (reinterpret_cast<std::uintptr_t>(data_) % ScratchAllocator::kAlignment != 0) {
    context.allocator->release(data_, context.stream);
    fail<InvalidArgument>("the scratch allocator gave ", data_, ", which is not aligned to ",
                          ScratchAllocator::kAlignment, " bytes");
  }
}

Scratch::~Scratch() {
  if (data_ == nullptr) return;
  if (context_.allocator != nullptr) {
    context_.allocator->release(data_, context_.stream);
  } else {
    cudaFreeAsync(data_, context_.stream);
  }
}

}  // namespace ridgeline::gpu
