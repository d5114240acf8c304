// A block's lines of one operand, on their way from any layout to K-major shared memory.
#pragma once

#include "kernel/vector_access.cuh"
#include "ops/matmul/shallow/plan.h"

namespace ridgeline::ops::matmul::shallow {

constexpr int kThreads = 256;

struct Source {
  Matrix matrix;  // a, or b transposed
  int extent;
  int lines;     // that a tile needs
  bool along_k;  // neighbouring threads load
  bool in_vectors;
};

template <int kSteps, bool kIsA>
class Staged {
 public:
  // The padding spreads over the banks the 8 lines that ldmatrix reads together: every eighth of a's, and pairs of b's.
  static RIDGELINE_HOST_DEVICE constexpr int offset(int line, int vector) {
    return 16 * ((line * (kLineVectors + 1)) + (line / 8 * (kIsA ? 1 : 2)) + vector);
  }

  static constexpr int kLineVectors = 2 * kSteps;
  static constexpr int kLines = kIsA ? kTileRows : kMaxColumns + kSectorElements;
  static constexpr int kBytes = offset(kLines, 0);

  __device__ __forceinline__ Staged(const Source& source, Batch batch, int first, int k) : source_(source) {
    const Matrix& matrix = source.matrix;
    const auto* corner = static_cast<const std::uint16_t*>(matrix.data) + matrix.offset(batch, first, 0);
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      const Place at = place(i);
      const int row = kIsA ? row_in_tile(at.line) : at.line;
      const bool exists = at.exists && at.line < source.lines && first + row >= 0 && first + row < source.extent;
      left_[i] = exists ? k - (8 * at.vector) : 0;
      from_[i] = corner + (row * matrix.row_stride) + (8 * at.vector * matrix.column_stride);
    }
  }

  // Neighbouring threads ask for different elements, which between them touch most lines.
  __device__ __forceinline__ void prefetch() const {
    const auto element = static_cast<int>(threadIdx.x % 8);
#pragma unroll
    for (int i = 0; i < kShare; ++i)
      gpu::prefetch_to_l2_if(left_[i] > 0, from_[i] + (min(element, left_[i] - 1) * source_.matrix.column_stride));
  }

  // Zeros stand for whatever lies outside the operand.
  __device__ __forceinline__ void load() {
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      const std::uint16_t* from = from_[i];
      if (source_.in_vectors) {
        gpu::load_vector_if(left_[i] > 0, even_[i], from);
      } else {
#pragma unroll
        for (int j = 0; j < 8; ++j, from += source_.matrix.column_stride)
          gpu::load_element_if(j < left_[i], (j % 2 == 0 ? even_ : odd_)[i][j / 2], from);
      }
    }
  }

  __device__ __forceinline__ void store(std::byte* shared) const {
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      const Place at = place(i);
      const auto word = [&](int j) { return even_[i][j] + (odd_[i][j] << 16U); };
      if (at.exists)
        *reinterpret_cast<uint4*>(shared + offset(at.line, at.vector)) = {word(0), word(1), word(2), word(3)};
    }
  }

 private:
  static constexpr int kVectors = kLines * kLineVectors;
  static constexpr int kShare = ceil_div(kVectors, kThreads);

  struct Place {
    int line;
    int vector;
    bool exists;
  };

  __device__ __forceinline__ Place place(int i) const {
    const unsigned index = threadIdx.x + (i * kThreads);
    return {static_cast<int>(source_.along_k ? index / kLineVectors : index % kLines),
            static_cast<int>(source_.along_k ? index % kLineVectors : index / kLines),
            (i + 1) * kThreads <= kVectors || index < kVectors};
  }

  const Source& source_;
  const std::uint16_t* from_[kShare];
  int left_[kShare];               // of k
  gpu::Vector even_[kShare] = {};  // or both, if they come as a vector
  gpu::Vector odd_[kShare] = {};
};

}  // namespace ridgeline::ops::matmul::shallow
