// A warp's copies of one sequence's keys and values, contiguous or paged, into shared memory.
#pragma once

#include <array>

#include "kernel/vector_access.cuh"
#include "ops/attention/decode/gathered_tile.cuh"
#include "ops/attention/decode/problem.h"

namespace ridgeline::ops::attention::decode {

template <class Element, int kDim, int kKeys>
class CacheReader {
 public:
  using Tile = GatheredTile<kKeys, kDim * sizeof(Element)>;
  static_assert(kKeys <= gpu::kWarpThreads, "a lane finds each key");

  // The start is clamped since an early look may see it change after it was checked.
  __device__ __forceinline__ CacheReader(const Problem& problem, int sequence, int kv_head, KeyRange keys)
      : problem_(problem),
        sequence_(sequence),
        start_(min(max(problem.start_of(sequence), 0), problem.capacity() - keys.end)),
        kv_head_(kv_head),
        keys_(keys) {}

  // Tiles must be asked for in ascending order. Rows outside the range repeat the nearest key within it, so what lies
  // there is never read.
  __device__ __forceinline__ void copy(int tile, Tile k_tile, Tile v_tile) {
    const auto [k_row, v_row] = own_rows(tile);
    k_tile.gather(k_row, kKeys, problem_.dim);
    v_tile.gather(v_row, kKeys, problem_.v_dim);
  }

  // For a cache in any layout, whose tiles then need align(). `overhangs` has kOverhangBytes for each key.
  __device__ __forceinline__ void copy_ragged(int tile, int stage, Tile k_tile, Tile v_tile, std::uint32_t overhangs,
                                              int dim, int v_dim) {
    const auto [k_row, v_row] = own_rows(tile);
    if (!has_dense_rows()) {
      k_tile.gather_elements(k_row, dim, problem_.k.column_stride);
      v_tile.gather_elements(v_row, v_dim, problem_.v.column_stride);
      return;
    }
    const unsigned k_lead = k_tile.gather_unaligned(k_row, dim * sizeof(Element), overhangs);
    const unsigned v_lead = v_tile.gather_unaligned(v_row, v_dim * sizeof(Element), overhangs + (16 * kKeys));
    leads_ = (leads_ & ~(0xFFU << (8 * stage))) | ((k_lead + (16 * v_lead)) << (8 * stage));
  }

  __device__ __forceinline__ void align(int stage, Tile k_tile, Tile v_tile, std::uint32_t overhangs) const {
    if (!has_dense_rows()) return;
    k_tile.align((leads_ >> (8 * stage)) % 16, overhangs);
    v_tile.align((leads_ >> (8 * stage)) / 16 % 16, overhangs + (16 * kKeys));
    __syncwarp();
  }

  __device__ __forceinline__ void copy_keys(int tile, Tile k_tile) {
    k_tile.gather(own_rows(tile)[0], kKeys, problem_.dim);
  }

  __device__ __forceinline__ void copy_key_elements(int tile, Tile k_tile, int dim) {
    k_tile.gather_elements(own_rows(tile)[0], dim, problem_.k.column_stride);
  }

  __device__ __forceinline__ void prefetch(int tile) {
    constexpr int kStride = 64 / sizeof(Element);  // L2 fetches two sectors at a time
    const auto [k_row, v_row] = own_rows(tile);
    for (int column = own_lane() / kKeys * kStride; column < problem_.dim;
         column += kStride * (gpu::kWarpThreads / kKeys)) {
      gpu::prefetch_to_l2_if(true, k_row + column);
      gpu::prefetch_to_l2_if(column < problem_.v_dim, v_row + column);
    }
  }

  // Page 0 was read in its place.
  __device__ __forceinline__ bool met_missing_page() const { return __any_sync(gpu::kWholeWarp, missing_); }

 private:
  __device__ __forceinline__ bool has_dense_rows() const {
    return problem_.k.column_stride == 1 && problem_.v.column_stride == 1;
  }

  __device__ __forceinline__ std::array<const Element*, 2> own_rows(int tile) {
    const int key = nearest((tile * kKeys) + (own_lane() % kKeys));
    const auto [page, row] = problem_.locate(key, sequence_, start_, [this](int index) { return look_up(index); });
    return {static_cast<const Element*>(problem_.k.data) + problem_.k.offset(page, kv_head_, row),
            static_cast<const Element*>(problem_.v.data) + problem_.v.offset(page, kv_head_, row)};
  }

  __device__ __forceinline__ int nearest(int key) const { return min(max(key, keys_.begin), keys_.end - 1); }

  // The lanes hold 32 entries of the page table, so that most tiles need not wait for one.
  __device__ __forceinline__ int look_up(int index) {
    if (__any_sync(gpu::kWholeWarp, index >= first_held_ + gpu::kWarpThreads)) {
      first_held_ = __shfl_sync(gpu::kWholeWarp, index, 0);
      const int last = problem_.pages.column_of(start_ + keys_.end - 1);
      held_ = problem_.pages.table.at(sequence_, min(first_held_ + own_lane(), last));
      if (!problem_.pages.holds(held_)) {
        missing_ = true;
        held_ = 0;
      }
    }
    return __shfl_sync(gpu::kWholeWarp, held_, index - first_held_);
  }

  const Problem& problem_;
  int sequence_;
  int start_;
  int kv_head_;
  KeyRange keys_;
  int first_held_ = -gpu::kWarpThreads;
  int held_ = 0;
  unsigned leads_ = 0;  // of the lane's key and value, in a byte for each stage
  bool missing_ = false;
};

}  // namespace ridgeline::ops::attention::decode
