#include "harness/interludes.h"
#include "runtime/cuda/check.h"
#include "runtime/portable.h"

namespace ridgeline::harness {
namespace {

__global__ void spacer_kernel() {}

__global__ void sweep_kernel(uint4* vectors, std::int64_t count) {
  constexpr unsigned kRareBits = 0x9E3779B9U;
  const std::int64_t index = (std::int64_t{blockIdx.x} * blockDim.x) + threadIdx.x;
  if (index >= count) return;
  const uint4 vector = vectors[index];
  if ((vector.x ^ vector.y ^ vector.z ^ vector.w) == kRareBits) vectors[index].x = 0;  // which keeps the load
}

}  // namespace

void queue_spacer(Stream stream) {
  spacer_kernel<<<1, 32, 0, stream>>>();
  gpu::check(cudaGetLastError(), "launching a spacer");
}

void queue_sweep(const workloads::Buffer& buffer, Stream stream) {
  constexpr std::int64_t kThreads = 512;
  const std::int64_t count = buffer.size() / std::int64_t{sizeof(uint4)};
  sweep_kernel<<<static_cast<unsigned>(ceil_div(count, kThreads)), kThreads, 0, stream>>>(
      reinterpret_cast<uint4*>(buffer.data()), count);
  gpu::check(cudaGetLastError(), "sweeping L2");
}

}  // namespace ridgeline::harness
