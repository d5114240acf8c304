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

// 16 bytes of two vectors, from one of the first's on.
__device__ __forceinline__ uint4 bytes_from(unsigned byte, uint4 first, uint4 second) {
  std::uint32_t words[] = {first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = (byte & 8U) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (byte & 4U) != 0 ? words[i + 1] : words[i];
  const auto word = [&](int i) { return __funnelshift_r(words[i], words[i + 1], 8 * byte); };
  return {word(0), word(1), word(2), word(3)};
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
        const std::uint32_t target = this->start + this->offset_of(row, lane % kLanes) + (16 * first_vector);
        const bool wanted = row < rows && kColumns * vector < dim;
        if constexpr (kRowBytes < 128) {  // another head may have the rest of the line
          gpu::copy_vector_async(target, source + (kColumns * vector), wanted);
        } else {
          gpu::copy_vector_async(target, source + (kColumns * vector), wanted, gpu::evict_first_policy());
        }
      }
    }
  }

  // The same for whole rows that start anywhere. A row arrives as the aligned vectors that it touches, so it may
  // overhang the tile by one, which goes to `overhangs`. Returns the lead of the lane's own row, for align().
  __device__ __forceinline__ unsigned gather_unaligned(const void* own_row, int bytes, std::uint32_t overhangs) const {
    constexpr int kLanes = GatheredTile::kLineVectors;
    const int lane = own_lane();
    const auto copy = [&](std::uint32_t target, std::uintptr_t row, int byte) {
      const int left = static_cast<int>(row % 16) + bytes - byte;
      gpu::copy_part_async(target, reinterpret_cast<const std::byte*>(row / 16 * 16) + byte, min(max(left, 0), 16));
    };
    const auto own = reinterpret_cast<std::uintptr_t>(own_row);
#pragma unroll
    for (int first_row = 0; first_row < kRows; first_row += gpu::kWarpThreads / kLanes) {
      const int row = first_row + (lane / kLanes);
      const std::uintptr_t source = __shfl_sync(gpu::kWholeWarp, own, row);
#pragma unroll
      for (int line = 0; line < kRowBytes; line += 16 * kLanes)
        copy(this->start + this->offset_of(row, lane % kLanes) + line, source, line + (16 * (lane % kLanes)));
    }
    if (lane < kRows) copy(overhangs + (16 * lane), own, kRowBytes);
    return own % 16;
  }

  // Once those have arrived, moves each row back over its lead.
  __device__ __forceinline__ void align(unsigned own_lead, std::uint32_t overhangs) const {
    constexpr int kLanes = GatheredTile::kLineVectors;
    constexpr int kLines = kRowBytes / GatheredTile::kLineBytes;
    const int lane = own_lane();
    const auto at = [](std::uint32_t address) -> uint4& {
      return *static_cast<uint4*>(__cvta_shared_to_generic(address));
    };
#pragma unroll
    for (int first_row = 0; first_row < kRows; first_row += gpu::kWarpThreads / kLanes) {
      const int row = first_row + (lane / kLanes);
      const unsigned lead = __shfl_sync(gpu::kWholeWarp, own_lead, row);
      const bool ends_line = lane % kLanes == kLanes - 1;
      const std::uint32_t own = this->start + this->offset_of(row, lane % kLanes);
      const std::uint32_t next =
          this->start + this->offset_of(row, (lane + 1) % kLanes) + (ends_line ? 16 * kLanes : 0);
      uint4 aligned[kLines];
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        const int byte = 16 * kLanes * line;
        aligned[line] = bytes_from(lead, at(own + byte),
                                   at(ends_line && line == kLines - 1 ? overhangs + (16 * row) : next + byte));
      }
      __syncwarp();
#pragma unroll
      for (int line = 0; line < kLines; ++line) at(own + (16 * kLanes * line)) = aligned[line];
    }
  }

  // The same for whole rows of any stride, through registers. It returns once they have arrived.
  template <class Element>
  __device__ __forceinline__ void gather_elements(const Element* own_row, int dim, std::int64_t stride) const {
    using Bits = std::conditional_t<sizeof(Element) == 1, std::uint8_t, std::uint16_t>;
    constexpr int kLanes = GatheredTile::kLineBytes / 4;  // to a row
    constexpr int kLines = kRowBytes / GatheredTile::kLineBytes;
    constexpr int kPacked = 4 / sizeof(Bits);  // in a word
    constexpr int kPassRows = gpu::kWarpThreads / kLanes;
    constexpr int kLoads = kLines * kPacked > 4 ? 16 : 32;  // in flight; the widest heads leave fewer registers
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
