#pragma once

#include <cstddef>
#include <type_traits>

#include "kernel/early_work.cuh"
#include "kernel/shared_memory.cuh"
#include "kernel/vector_access.cuh"
#include "kernel/warp.cuh"
#include "ops/matmul/skinny/parameters.cuh"

namespace ridgeline::ops::matmul::skinny {

// The rest of the chunk is filled with zeros.
__device__ __forceinline__ void copy_start_of_chunk(std::uint32_t target, const std::byte* source, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(bytes) : "memory");
}

// A thread's part in copying one operand, and in reading kRows rows of the copy, kRowStep apart. Of a step along k, it
// reads every fourth value. Stages are named by their offsets.
template <class Bits, int kRows, int kRowStep>
class Stream {
 public:
  using Word = std::conditional_t<sizeof(Bits) == 8, std::uint64_t, std::uint32_t>;

  // `own_row` counts from the tile's first, which is `row`.
  __device__ __forceinline__ Stream(const Source& source, const WorkTile& work_tile, int row, int rows, int own_row)
      : source_(source),
        next_(reinterpret_cast<const std::byte*>(static_cast<const Bits*>(source.matrix.data) +
                                                 source.matrix.offset(work_tile.batch, row, work_tile.k))),
        walk_(source.staging, source.lines, shift(), rows, static_cast<int>(threadIdx.x)) {
    const std::uint32_t corner = gpu::shared_address(gpu::dynamic_shared_memory()) + source.offset + shift();
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int read_row = min(own_row + (kRowStep * i), rows - 1);  // those past the end are never stored
      rows_[i] = corner + (read_row * source.row_step) + (gpu::lane_index() % 4 * source.depth_step);
    }
    target_ = corner + walk_.first_target;
    next_ += walk_.first_source;
    gpu::compute_now(target_, next_, walk_.count.at_zero, walk_.count.per_depth, walk_.length.at_zero,
                     walk_.length.per_depth, rows_[0]);
  }

  // Asks L2 for the thread's first chunk.
  __device__ __forceinline__ void prefetch(int depth) const {
    gpu::prefetch_to_l2_if(walk_.count.at(depth) > 0 && walk_.length.at(depth) > 0, next_);
  }

  __device__ __forceinline__ void copy_next(int stage, int depth) {
    walk_.for_each(source_.staging, depth, target_ + stage, next_, copy_start_of_chunk);
    next_ += source_.stage_stride;
  }

  // The element at k + lane % 4 in the thread's ith row, with zeros above it.
  __device__ __forceinline__ Word read(int stage, int i, int k) const {
    const std::uint32_t address = rows_[i] + (stage + (k * source_.depth_step));
    Word word = 0;
    if constexpr (sizeof(Bits) == 8) {
      asm volatile("ld.shared.u64 %0, [%1];" : "=l"(word) : "r"(address) : "memory");
    } else {
      asm volatile("ld.shared.u%2 %0, [%1];" : "=r"(word) : "r"(address), "n"(8 * sizeof(Bits)) : "memory");
    }
    return word;
  }

 private:
  __device__ __forceinline__ int shift() const {
    return static_cast<int>(reinterpret_cast<std::uintptr_t>(next_) % kChunkBytes);
  }

  const Source& source_;
  const std::byte* next_;
  ChunkWalk walk_;
  std::uint32_t target_;
  std::uint32_t rows_[kRows];
};

}  // namespace ridgeline::ops::matmul::skinny
