// One KV head of a sequence in a paged cache, of any layout and dtype.
#pragma once

#include "kernel/tile/shared_tile.cuh"
#include "kernel/widen.cuh"
#include "ops/attention/sm80/parameters.h"

namespace ridgeline::ops::attention::sm80 {

struct PagedRows {
  const Pages& pages;
  const Heads& cache;
  CacheLayout layout;
  int dim;
  int sequence;
  int kv_head;
  KeyRange wanted;  // other keys, and those of pages that do not exist, read as zeros

  // The whole block calls this. Only a cache that is read as it is does not wait for memory.
  template <int kThreads, DType kDType, int kRows, int kRowBytes>
  __device__ __forceinline__ void copy_to(const gpu::SharedTile<kRows, kRowBytes>& tile, int first_key) const {
    if (layout == CacheLayout::vectors) {
      for_each_vector<kThreads, kRows>(tile, first_key, [&](std::uint32_t target, std::int64_t at, int columns) {
        gpu::copy_vector_async(target, static_cast<const std::uint16_t*>(cache.data) + at, columns > 0);
      });
    } else {
      for_each_vector<kThreads, 1>(tile, first_key, [&](std::uint32_t target, std::int64_t at, int columns) {
        *static_cast<uint4*>(__cvta_shared_to_generic(target)) = converted<kDType>(at, columns);
      });
    }
  }

 private:
  // Calls use(place in the tile, place in the cache, the row's columns from there on) for each of a thread's vectors.
  template <int kThreads, int kUnrolled, int kRows, int kRowBytes, class Use>
  __device__ __forceinline__ void for_each_vector(const gpu::SharedTile<kRows, kRowBytes>& tile, int first_key,
                                                  Use use) const {
    constexpr int kPassRows = kThreads / 8;
    const auto thread = static_cast<int>(gpu::fresh_thread_index());
#pragma unroll kUnrolled
    for (int pass = 0; pass < kRows / kPassRows; ++pass) {
      const int row = (pass * kPassRows) + (thread / 8);
      const int key = first_key + row;
      const KeyPlace place = key >= wanted.begin && key < wanted.end ? pages.locate(sequence, key) : KeyPlace{-1, 0};
      const bool exists = pages.holds(place.page);
      const std::int64_t start = exists ? cache.offset(place.page, kv_head, place.row) : 0;
#pragma unroll kUnrolled
      for (int line = 0; line < kRowBytes; line += 128) {
        const int column = (line / 2) + (8 * (thread % 8));
        use(tile.start + tile.offset_of(row, thread % 8) + line, start + (column * cache.column_stride),
            exists ? dim - column : 0);
      }
    }
  }

  template <DType kDType>
  __device__ __forceinline__ uint4 converted(std::int64_t at, int columns) const {
    if (columns <= 0) return {};
    if (layout == CacheLayout::fp8_vectors)
      return gpu::widen<kDType>(*reinterpret_cast<const ushort4*>(static_cast<const std::byte*>(cache.data) + at),
                                cache.dtype);
    const auto value = [&](int i) { return i < columns ? cache.load(at + (i * cache.column_stride)) : 0; };
    const auto pair = [&](int i) { return gpu::pack_pair<kDType>(value(i), value(i + 1)); };
    return {pair(0), pair(2), pair(4), pair(6)};
  }
};

}  // namespace ridgeline::ops::attention::sm80
