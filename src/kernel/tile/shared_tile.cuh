// Rows in shared memory, swizzled so that each column of 16-byte vectors is spread over all the banks.
#pragma once

#include "kernel/arch/sm80/shared_access.cuh"
#include "kernel/gemm/sm80/warp_gemm.cuh"
#include "kernel/warp.cuh"

namespace ridgeline::gpu {

template <int kRows, int kRowBytes>
struct SharedTile {
  static constexpr int kBytes = kRows * kRowBytes;
  static constexpr unsigned kLineBytes = kRowBytes < 128 ? kRowBytes : 128;  // the part of a row that is permuted
  static constexpr unsigned kLineVectors = kLineBytes / 16;
  static_assert(kRowBytes == 32 || kRowBytes == 64 || kRowBytes % 128 == 0);

  std::uint32_t start;

  // Of one of the vectors in a row's first line.
  static __device__ __forceinline__ unsigned offset_of(unsigned row, unsigned vector) {
    return (row * kRowBytes) + (16 * (vector ^ (row % 8 * kLineBytes / 128)));
  }

  // All kThreads threads call this. It starts to copy `bytes` from each of `rows` rows, and zeroes the rest.
  template <int kThreads>
  __device__ __forceinline__ void copy_from(const std::byte* source, std::int64_t stride, int rows, int bytes) const {
    constexpr int kPassRows = kThreads / kLineVectors;
    static_assert(kRows % kPassRows == 0);
    const unsigned thread = fresh_thread_index();
    const auto row = static_cast<int>(thread / kLineVectors);
    const auto byte = static_cast<int>(16 * (thread % kLineVectors));
    const std::uint32_t target = start + offset_of(row, thread % kLineVectors);
    source += row * stride;
    // An addition would hold `byte` in two registers from one copy to the next.
    asm("mad.wide.u32 %0, %1, 16, %0;" : "+l"(source) : "r"(thread % kLineVectors));
#pragma unroll
    for (int first = 0; first < kRows; first += kPassRows, source += kPassRows * stride) {
#pragma unroll
      for (int line = 0; line < kRowBytes; line += kLineBytes)
        copy_vector_async(target + (first * kRowBytes) + line, source + line,
                          first < rows - row && line < bytes - byte);
    }
  }

  // Rows and columns count in patches.
  __device__ __forceinline__ Patch left(int row, int column) const {
    Patch patch;
    load_four_matrices(patch.words, address(down_first(), row, column));
    return patch;
  }

  __device__ __forceinline__ Patch right(int row, int column) const {
    const unsigned lane = lane_index();
    Patch patch;
    load_four_matrices(patch.words, address(offset_of((8 * (lane / 16)) + (lane % 8), lane / 8 % 2), row, column));
    return patch;
  }

  // Only for 16-bit elements.
  __device__ __forceinline__ Patch right_transposed(int row, int column) const {
    Patch patch;
    load_four_matrices_transposed(patch.words, address(down_first(), row, column));
    return patch;
  }

 private:
  static __device__ __forceinline__ unsigned down_first() {
    const unsigned lane = lane_index();
    return offset_of(lane % 16, lane / 16);
  }

  // `own` is the lane's offset in the first patch.
  __device__ __forceinline__ std::uint32_t address(unsigned own, unsigned row, unsigned column) const {
    const unsigned byte = column * kPatchBytes;
    return start + (own ^ (byte % kLineBytes)) + (byte / kLineBytes * kLineBytes) + (row * kPatchRows * kRowBytes);
  }
};

}  // namespace ridgeline::gpu
