#include "ops/rows/copy.h"

#include <algorithm>

#include "kernel/launch_order.cuh"
#include "kernel/vector_access.cuh"
#include "runtime/cuda/device.h"
#include "runtime/cuda/launch.h"
#include "runtime/portable.h"

namespace ridgeline::ops::rows {
namespace {

constexpr int kMaxSources = 3;
constexpr int kMaxCopyThreads = 512;

struct Copy {
  std::array<const gpu::Vector*, kMaxSources> sources;
  gpu::Vector* target;
  std::int64_t vectors;
  unsigned tail;  // 16-bit elements after the last vector
  bool starts_next_early;
};

template <int kSources, int kSlots, bool kWrites>
__global__ void __launch_bounds__(kMaxCopyThreads) copy_kernel(const __grid_constant__ Copy copy) {
  const std::int64_t first = (std::int64_t{blockIdx.x} * blockDim.x * kSlots) + threadIdx.x;
  const bool in_tail = blockIdx.x == 0 && threadIdx.x < copy.tail;
  gpu::wait_for_previous_kernel();
  if (copy.starts_next_early) gpu::let_next_kernel_start();

  std::array<std::array<gpu::Vector, kSlots>, kSources> vectors{};
  std::array<std::uint32_t, kSources> tails{};
#pragma unroll
  for (int s = 0; s < kSources; ++s) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const std::int64_t index = first + (slot * blockDim.x);
      gpu::load_vector_if(index < copy.vectors, vectors[s][slot], copy.sources[s] + index);
    }
    const auto* tail = reinterpret_cast<const std::uint16_t*>(copy.sources[s] + copy.vectors);
    gpu::load_element_if(in_tail, tails[s], tail + threadIdx.x);
  }
#pragma unroll
  for (int s = 1; s < kSources; ++s) {
#pragma unroll
    for (int i = 0; i < kSlots * 4; ++i) vectors[0][i / 4][i % 4] ^= vectors[s][i / 4][i % 4];
    tails[0] ^= tails[s];
  }

  if constexpr (kWrites) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const std::int64_t index = first + (slot * blockDim.x);
      gpu::store_vector_if(index < copy.vectors, copy.target + index, vectors[0][slot]);
    }
    gpu::store_element_if(in_tail, reinterpret_cast<std::uint16_t*>(copy.target + copy.vectors) + threadIdx.x,
                          tails[0]);
  } else {
    constexpr std::uint32_t kRareBits = 0x9E3779B9U;
    std::uint32_t bits = tails[0];
#pragma unroll
    for (int i = 0; i < kSlots * 4; ++i) bits ^= vectors[0][i / 4][i % 4];
    gpu::store_element_if(bits == kRareBits, reinterpret_cast<std::uint16_t*>(copy.target), bits);
  }
}

// The fastest of 1, 2 and 4 vectors a thread in blocks of 128 to 512, in each range of sizes, on an H100.
template <int kSources, bool kWrites>
void launch_copy(const Context& context, void* target, std::span<const void* const> sources, std::int64_t bytes) {
  const DeviceFacts& device = gpu::facts_of(context.device);
  constexpr std::int64_t kVectorBytes = sizeof(gpu::Vector);
  const std::int64_t vectors = bytes / kVectorBytes;
  const bool small = vectors <= std::int64_t{256} * device.sm_count;
  const bool cached = !small && bytes * (kSources + (kWrites ? 1 : 0)) <= device.l2_bytes;
  const unsigned threads = small ? 128 : kMaxCopyThreads / (cached ? 2 : 1);
  const std::int64_t blocks = std::max<std::int64_t>(1, ceil_div(vectors, threads * (cached ? 2 : 1)));

  Copy copy{{}, static_cast<gpu::Vector*>(target), vectors, static_cast<unsigned>(bytes % kVectorBytes / 2), !cached};
  std::ranges::transform(sources, copy.sources.begin(),
                         [](const void* p) { return static_cast<const gpu::Vector*>(p); });
  gpu::launch(cached ? copy_kernel<kSources, 2, kWrites> : copy_kernel<kSources, 1, kWrites>,
              {.grid = static_cast<unsigned>(blocks), .block = threads}, context, copy);
}

}  // namespace

void copy(const Context& context, void* target, std::span<const void* const> sources, std::int64_t bytes) {
  constexpr std::array<decltype(&launch_copy<1, true>), kMaxSources> kLaunchers{
      launch_copy<1, true>, launch_copy<2, true>, launch_copy<3, true>};
  kLaunchers.at(sources.size() - 1)(context, target, sources, bytes);
}

void read_through(const Context& context, void* sink, const void* source, std::int64_t bytes) {
  launch_copy<1, false>(context, sink, {&source, 1}, bytes);
}

}  // namespace ridgeline::ops::rows
