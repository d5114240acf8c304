#pragma once

#include "ops/attention/problem.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::attention {

constexpr int kFp8Keys = 128;  // in one step

// Tensor cores take fp8 values only with their keys contiguous. This is such a copy of v, which must have a key. It is
// padded with zeros, and has the order of keys that gpu::operand_word needs.
class TransposedValues {
 public:
  TransposedValues(const Problem& problem, int tile_dim, const Context& context);

  // A block of keys stands for a batch, and a column of v for a row.
  const Extents& extents() const { return extents_; }
  Heads heads() const {
    const std::int64_t block = std::int64_t{extents_.length} * kFp8Keys;
    return {data_, block, block * extents_.batch, kFp8Keys, 1, dtype_};
  }

 private:
  Extents extents_;
  DType dtype_;
  std::byte* data_ = nullptr;
  gpu::Scratch scratch_;
};

}  // namespace ridgeline::ops::attention
