// A warp's tile of queries, keys or values in shared memory.
#pragma once

#include "cuda/common/reduce.cuh"
#include "cuda/common/warp.cuh"
#include "cuda/sm80/shared_access.cuh"

namespace ridgeline::ops::attention::decode {

// In a block of one warp. The remainder tells the compiler the range.
__device__ __forceinline__ int own_lane() {
#if __CUDA_ARCH__ >= 900
  return gpu::lane_index();
#else  // the widest tile has no registers to spare there
  return static_cast<int>(gpu::fresh_thread_index() % gpu::kWarpLanes);
#endif
}

template <int kRows, int kDim>
struct SharedTile {
  static constexpr int kBytes = kRows * kDim * 2;

  std::uint32_t start;

  // Of a row's 16-byte vector. The swizzle spreads each column of vectors over all the banks.
  __device__ __forceinline__ std::uint32_t address(unsigned row, unsigned vector) const {
    return start + (row * kDim * 2) + (16 * ((vector % 8) ^ (row % 8))) + (128 * (vector / 8));
  }

  // Starts to copy `rows` rows of `dim` elements, and zeroes the rest. Lane i gives the address of row i.
  template <class Element>
  __device__ __forceinline__ void copy_from(const Element* own_row, int rows, int dim) const {
    const int lane = own_lane();
#pragma unroll
    for (int first_row = 0; first_row < kRows; first_row += 4) {
      const int row = first_row + (lane / 8);
      const auto* const source = reinterpret_cast<const Element*>(
          __shfl_sync(gpu::kWholeWarp, reinterpret_cast<std::uintptr_t>(own_row), row));
#pragma unroll
      for (int first_vector = 0; first_vector < kDim / 8; first_vector += 8) {
        const int vector = first_vector + (lane % 8);
        gpu::copy_vector_async(address(row, vector), source + (8 * vector), row < rows && 8 * vector < dim,
                               gpu::evict_first_policy());
      }
    }
  }

  // These load a 16x16 block as mma.sync's left operand, as the right operands for its two halves of rows, or
  // transposed, as those for its two halves of columns.
  __device__ __forceinline__ void load_left(std::uint32_t (&words)[4], int row_block, int column_block) const {
    gpu::load_four_matrices(words, down_first(row_block, column_block));
  }
  __device__ __forceinline__ void load_right(std::uint32_t (&words)[4], int row_block, int column_block) const {
    const int lane = own_lane();
    gpu::load_four_matrices(
        words, address((16 * row_block) + (8 * (lane / 16)) + (lane % 8), (2 * column_block) + (lane / 8 % 2)));
  }
  __device__ __forceinline__ void load_right_transposed(std::uint32_t (&words)[4], int row_block,
                                                        int column_block) const {
    gpu::load_four_matrices_transposed(words, down_first(row_block, column_block));
  }

 private:
  __device__ __forceinline__ std::uint32_t down_first(int row_block, int column_block) const {
    return address((16 * row_block) + (own_lane() % 16), (2 * column_block) + (own_lane() / 16));
  }
};

}  // namespace ridgeline::ops::attention::decode
