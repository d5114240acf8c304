// A warp's tile of queries, keys or values in shared memory. Each row may come from anywhere.
#pragma once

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
};

}  // namespace ridgeline::ops::attention::decode
