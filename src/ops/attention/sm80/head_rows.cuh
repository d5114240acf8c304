// The rows that one head of a sequence has in a tensor, from some row to their end. Those past it read as zeros.
#pragma once

#include "cuda/sm80/shared_tile.cuh"
#include "ops/attention/problem.h"
#include "ops/attention/tiled/fragments.cuh"

namespace ridgeline::ops::attention::sm80 {

template <int kElementBytes = 2>
class HeadRows {
 public:
  static __device__ __forceinline__ HeadRows of_queries(const Heads& tensor, const Sequence& sequence, int head,
                                                        int first) {
    return {tensor, tensor.offset(sequence.index, head, sequence.query_row + first), sequence.queries - first};
  }
  static __device__ __forceinline__ HeadRows of_keys(const Heads& tensor, const Sequence& sequence, int kv_head,
                                                     int first) {
    return {tensor, tensor.offset(sequence.index, kv_head, sequence.key_row + first), sequence.mask.keys - first};
  }

  __device__ __forceinline__ HeadRows from(int row) const {
    return {tensor_, start_ + (row * tensor_.row_stride), rows_ - row};
  }

  // The whole block calls this.
  template <int kThreads, class Tile>
  __device__ __forceinline__ void copy_to(const Tile& tile, int dim) const {
    tile.template copy_from<kThreads>(data(), kElementBytes * tensor_.row_stride, rows_, kElementBytes * dim);
  }

  // A warp's left operand, straight from global memory: for rows that it keeps throughout a task.
  template <int kStrips, int kDepth>
  __device__ __forceinline__ void load(gpu::Patch (&patches)[kStrips][kDepth], int dim) const {
#pragma unroll
    for (int half = 0; half < 2 * kStrips; ++half) {
      const HeadRows own = from(own_row(half));
      const auto* words = reinterpret_cast<const std::uint32_t*>(own.data()) + (gpu::lane_index() % 4);
      const int bytes = own.rows_ > 0 ? kElementBytes * dim : 0;
#pragma unroll
      for (int i = 0; i < 2 * kDepth; ++i)
        patches[half / 2][i / 2].words[(2 * (i % 2)) + (half % 2)] = 16 * i < bytes ? words[4 * i] : 0;
    }
  }

  // Writes a strip of sums to the columns from `first_column` on.
  template <DType kDType, int kWidth>
  __device__ __forceinline__ void write(const gpu::Fragment<kWidth>& sums, const Factors& factors, int dim,
                                        int first_column = 0) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const HeadRows own = from(own_row(row));
      write_row<kDType>(sums, row, factors[row], tensor_.data, own.start_ + first_column,
                        own.rows_ > 0 ? dim - first_column : 0);
    }
  }

 private:
  __device__ __forceinline__ HeadRows(const Heads& tensor, std::int64_t start, int rows)
      : tensor_(tensor), start_(start), rows_(rows) {}

  __device__ __forceinline__ const std::byte* data() const {
    return static_cast<const std::byte*>(tensor_.data) + (kElementBytes * start_);
  }

  const Heads& tensor_;
  std::int64_t start_;
  int rows_;
};

}  // namespace ridgeline::ops::attention::sm80
