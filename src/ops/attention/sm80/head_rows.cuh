// The rows that one head of a sequence has in a tensor, from some row to their end. Those past it read as zeros.
#pragma once

#include "kernel/tile/shared_tile.cuh"
#include "ops/attention/problem.h"
#include "ops/attention/tiled/fragments.cuh"

namespace ridgeline::ops::attention::sm80 {

template <int kElementBytes = 2>
struct HeadRows {
  std::byte* start;
  std::int64_t stride;  // in bytes
  int count;

  static __device__ __forceinline__ HeadRows of(const Heads& tensor, int batch, int head, int row, int rows) {
    return {static_cast<std::byte*>(tensor.data) + (kElementBytes * tensor.offset(batch, head, row)),
            kElementBytes * tensor.row_stride, rows};
  }
  static __device__ __forceinline__ HeadRows of_queries(const Heads& tensor, const Sequence& sequence, int head,
                                                        int first) {
    return of(tensor, sequence.index, head, sequence.query_row + first, sequence.queries - first);
  }
  static __device__ __forceinline__ HeadRows of_keys(const Heads& tensor, const Sequence& sequence, int kv_head,
                                                     int first) {
    return of(tensor, sequence.index, kv_head, sequence.key_row + first, sequence.mask.keys - first);
  }

  __device__ __forceinline__ HeadRows from(unsigned row) const {
    return {start + (row * stride), stride, count - static_cast<int>(row)};
  }

  // The whole block calls this.
  template <int kThreads, class Tile>
  __device__ __forceinline__ void copy_to(const Tile& tile, int dim) const {
    tile.template copy_from<kThreads>(start, stride, count, kElementBytes * dim);
  }

  // A warp's left operand, straight from global memory: for rows that it keeps throughout a work tile.
  template <int kStrips, int kDepth>
  __device__ __forceinline__ void load(gpu::Patch (&patches)[kStrips][kDepth], int dim) const {
#pragma unroll
    for (int half = 0; half < 2 * kStrips; ++half) {
      const HeadRows own = from(own_row(half));
      const auto* words = reinterpret_cast<const std::uint32_t*>(own.start) + (gpu::lane_index() % 4);
      const int bytes = own.count > 0 ? kElementBytes * dim : 0;
#pragma unroll
      for (int i = 0; i < 2 * kDepth; ++i)
        patches[half / 2][i / 2].words[(2 * (i % 2)) + (half % 2)] = 16 * i < bytes ? words[4 * i] : 0;
    }
  }

  // Writes a strip of accumulators to the columns from `first_column` on.
  template <DType kDType, int kWidth>
  __device__ __forceinline__ void write(const gpu::Fragment<kWidth>& acc, const Factors& factors, int dim,
                                        int first_column = 0) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const HeadRows own = from(own_row(row));
      write_row<kDType>(acc, row, factors[row], own.start, first_column, own.count > 0 ? dim - first_column : 0);
    }
  }
};

}  // namespace ridgeline::ops::attention::sm80
