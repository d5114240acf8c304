// A warp's tile of queries, keys or values in shared memory. Each row may come from anywhere.
#pragma once

#include <algorithm>

#include "kernel/reduce.cuh"
#include "kernel/tile/shared_tile.cuh"
#include "kernel/warp.cuh"

namespace ridgeline::ops::attention::decode {

// In a block with a warp to each row. The remainder tells the compiler the range.
__device__ __forceinline__ int own_lane() {
#if __CUDA_ARCH__ >= 900
  return gpu::lane_index();
#else  // the widest tile has no registers to spare there
  return static_cast<int>(gpu::fresh_thread_index() % gpu::kWarpThreads);
#endif
}

template <int kRows, int kRowBytes>
struct GatheredTile : gpu::SharedTile<kRows, kRowBytes> {
  // Starts to copy `rows` rows of `dim` elements, and zeroes the rest. Lane i gives the address of row i.
  template <class Element>
  __device__ __forceinline__ void gather(const Element* own_row, int rows, int dim) const {
    constexpr int kLanes = GatheredTile::kLineVectors;  // to a row
    constexpr int kColumns = 16 / sizeof(Element);      // in a vector
    const int lane = own_lane();
#pragma unroll
    for (int first_row = 0; first_row < kRows; first_row += gpu::kWarpThreads / kLanes) {
      const int row = first_row + (lane / kLanes);
      const auto* const source = reinterpret_cast<const Element*>(
          __shfl_sync(gpu::kWholeWarp, reinterpret_cast<std::uintptr_t>(own_row), row));
#pragma unroll
      for (int first_vector = 0; first_vector < kRowBytes / 16; first_vector += kLanes) {
        const int vector = first_vector + (lane % kLanes);
        gpu::copy_vector_async(this->start + this->offset_of(row, lane % kLanes) + (16 * first_vector),
                               source + (kColumns * vector), row < rows && kColumns * vector < dim,
                               gpu::evict_first_policy());
      }
    }
  }

  // The same for whole rows of any alignment and stride, through registers. It returns once they have arrived.
  template <class Element>
  __device__ __forceinline__ void gather_elements(const Element* own_row, int dim, std::int64_t stride) const {
    using Bits = std::conditional_t<sizeof(Element) == 1, std::uint8_t, std::uint16_t>;
    constexpr int kLanes = GatheredTile::kLineBytes / 4;  // to a row
    constexpr int kLines = kRowBytes / GatheredTile::kLineBytes;
    constexpr int kPacked = 4 / sizeof(Bits);  // in a word
    constexpr int kPassRows = gpu::kWarpThreads / kLanes;
    constexpr int kLoads = kLines * kPacked > 4 ? 16 : 64;  // in flight; the widest heads leave fewer registers
    constexpr int kPasses = std::clamp(kLoads / kPacked / kLines, 2, kRows / kPassRows);
    const int lane = own_lane() % kLanes;
#pragma unroll 1
    for (int first_row = own_lane() / kLanes; first_row < kRows; first_row += kPasses * kPassRows) {
      std::uint32_t words[kPasses][kLines] = {};
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        const auto* const source = reinterpret_cast<const Bits*>(
            __shfl_sync(gpu::kWholeWarp, reinterpret_cast<std::uintptr_t>(own_row), first_row + (pass * kPassRows)));
#pragma unroll
        for (int i = 0; i < kLines * kPacked; ++i) {
          const int column = (kPacked * ((i / kPacked * kLanes) + lane)) + (i % kPacked);
          const std::uint32_t bits = column < dim ? __ldcs(source + (column * stride)) : 0;
          words[pass][i / kPacked] |= bits << (32 / kPacked * (i % kPacked));
        }
      }
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        auto* const target = static_cast<std::uint32_t*>(
            __cvta_shared_to_generic(this->start + this->offset_of(first_row + (pass * kPassRows), lane / 4)));
#pragma unroll
        for (int line = 0; line < kLines; ++line) target[(line * kLanes) + (lane % 4)] = words[pass][line];
      }
    }
  }
};

}  // namespace ridgeline::ops::attention::decode
