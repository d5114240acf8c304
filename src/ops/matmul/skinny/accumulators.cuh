// A warp's accumulators over its share of k.
#pragma once

#include "kernel/arch/sm80/mma.cuh"
#include "ops/matmul/skinny/stream.cuh"
#include "runtime/elements.h"

namespace ridgeline::ops::matmul::skinny {

// The steps of one stage that are this warp's.
struct Steps {
  int stage;
  int first_k;
  int k_stride;
  int depth;
};

// For fp16 and bf16. mma.sync puts k in another order than the streams, which does not matter since both agree.
template <int kTileRows, int kTileColumns>
class TensorAccumulators {
 public:
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr int kBlocksPerSm = blocks_per_sm({kRows, kColumns}, 2);
  using Sum = float;
  using A = Stream<std::uint16_t, kRows / 8, 8>;
  using B = Stream<std::uint16_t, kColumns / 8, 8>;

  static __device__ __forceinline__ int first_row() { return gpu::lane_index() / 4; }

  __device__ __forceinline__ void add(const Problem& problem, const A& a, const B& b, const Steps& steps,
                                      int /*rows*/) {
    if (problem.a.dtype == DType::bf16) {
      add_as<__nv_bfloat16>(a, b, steps);
    } else {
      add_as<__half>(a, b, steps);
    }
  }

  __device__ __forceinline__ void store(float* corner, int pitch) const {
    corner += (gpu::lane_index() / 4 * pitch) + (gpu::lane_index() % 4 * 2);
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns / 8; ++j) {
        const float* pair = &acc_[i / 2][j][2 * (i % 2)];
        *reinterpret_cast<float2*>(corner + (8 * i * pitch) + (8 * j)) = {pair[0], pair[1]};
      }
    }
  }

 private:
  static constexpr int kPatchRows = ceil_div(kRows, 16);

  template <class Element>
  __device__ __forceinline__ void add_as(const A& a, const B& b, const Steps& steps) {
#pragma unroll 1
    for (int k = steps.first_k; k < steps.depth; k += steps.k_stride) {
      // Packing two elements into a word also replaces those past the end of k by their zero upper bytes.
      const int left = steps.depth - k - (gpu::lane_index() % 4);
      std::uint32_t x[kRows / 8][2];
      std::uint32_t y[kColumns / 8][2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int at = 8 * half;
        const unsigned selector = at + 4 < left ? 0x5410U : at < left ? 0x3210U : 0x3232U;
        const auto pair = [&](const auto& stream, int i) {
          return __byte_perm(stream.read(steps.stage, i, k + at), stream.read(steps.stage, i, k + at + 4), selector);
        };
#pragma unroll
        for (int i = 0; i < kRows / 8; ++i) x[i][half] = pair(a, i);
#pragma unroll
        for (int j = 0; j < kColumns / 8; ++j) y[j][half] = pair(b, j);
      }
#pragma unroll
      for (int i = 0; i < kPatchRows; ++i) {
        const auto& upper = x[2 * i];
        const auto& lower = x[kRows == 8 ? 0 : (2 * i) + 1];
#pragma unroll
        for (int j = 0; j < kColumns / 8; ++j) {
          gpu::mma_16x8x16<Element>(acc_[i][j], {upper[0], lower[0], upper[1], lower[1]}, y[j]);
        }
      }
    }
  }

  float acc_[kPatchRows][kColumns / 8][4] = {};
};

// For the other dtypes, without tensor cores: with a few rows, the arithmetic keeps up with memory. Each thread // sums
// a quarter of k for all the rows of four columns.
template <class Bits, class SumType>
class ScalarAccumulators {
 public:
  static constexpr int kRows = kWarpTiles[kScalarWarpTile].rows;
  static constexpr int kColumns = kWarpTiles[kScalarWarpTile].columns;
  static constexpr int kBlocksPerSm = blocks_per_sm({kRows, kColumns}, sizeof(Bits));
  using Sum = SumType;
  using A = Stream<Bits, kRows, 1>;
  using B = Stream<Bits, kColumns / 8, 8>;

  static __device__ __forceinline__ int first_row() { return 0; }

  __device__ __forceinline__ void add(const Problem& problem, const A& a, const B& b, const Steps& steps, int rows) {
    if (rows == 1) {
      add_rows<1>(problem, a, b, steps);
    } else if (rows <= kRows / 2) {
      add_rows<kRows / 2>(problem, a, b, steps);
    } else {
      add_rows<kRows>(problem, a, b, steps);
    }
  }

  __device__ __forceinline__ void store(Sum* corner, int pitch) const {
    const int lane = gpu::lane_index();
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      // The four lanes of a column add their quarters, and each is left with one of their four columns.
      const Sum(&own)[4] = acc_[i];
      const auto fold = [&](Sum low, Sum high, int bit) {
        return ((lane & bit) != 0 ? high : low) + __shfl_xor_sync(~0U, (lane & bit) != 0 ? low : high, bit);
      };
      corner[(i * pitch) + (lane / 4) + (8 * (lane % 4))] = fold(fold(own[0], own[1], 1), fold(own[2], own[3], 1), 2);
    }
  }

 private:
  static __device__ __forceinline__ Sum value_of(typename A::Word bits, DType dtype) {
    if constexpr (sizeof(Bits) == sizeof(Sum)) {
      return reinterpret_cast<const Sum&>(bits);
    } else if constexpr (std::is_integral_v<Sum>) {
      return static_cast<Sum>(static_cast<std::int8_t>(bits));
    } else {
      const __half e4m3 = __nv_cvt_fp8_to_halfraw(static_cast<std::uint8_t>(bits), __NV_E4M3);
      return __half2float(dtype == DType::e4m3 ? e4m3 : __ushort_as_half(static_cast<std::uint16_t>(bits << 8U)));
    }
  }

  template <int kUsedRows>
  __device__ __forceinline__ void add_rows(const Problem& problem, const A& a, const B& b, const Steps& steps) {
#pragma unroll 1
    for (int first = steps.first_k; first < steps.depth; first += steps.k_stride) {
#pragma unroll(kUsedRows == kRows ? 2 : 4)
      for (int k = first; k < first + kStepDepth; k += 4) {
        const bool inside = k + (gpu::lane_index() % 4) < steps.depth;
        const auto value = [&](const auto& stream, int i, DType dtype) {
          const auto bits = stream.read(steps.stage, i, k);
          return value_of(inside ? bits : 0, dtype);
        };
        Sum columns[kColumns / 8];
#pragma unroll
        for (int j = 0; j < kColumns / 8; ++j) columns[j] = value(b, j, problem.b.dtype);
#pragma unroll
        for (int i = 0; i < kUsedRows; ++i) {
          const Sum row = value(a, i, problem.a.dtype);
#pragma unroll
          for (int j = 0; j < kColumns / 8; ++j) acc_[i][j] += row * columns[j];
        }
      }
    }
  }

  Sum acc_[kRows][kColumns / 8] = {};
};

}  // namespace ridgeline::ops::matmul::skinny
