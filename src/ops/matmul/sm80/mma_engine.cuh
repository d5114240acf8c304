// A warp's products on the tensor cores.
#pragma once

#include <type_traits>

#include "kernel/arch/sm80/mma_precisions.cuh"
#include "kernel/arch/sm80/shared_access.cuh"
#include "kernel/shared_memory.cuh"
#include "kernel/vector_access.cuh"
#include "ops/matmul/sm80/operand_loaders.cuh"
#include "ops/matmul/sm80/warp_place.cuh"

namespace ridgeline::ops::matmul::sm80 {

template <Tile kTile>
struct MmaAccumulators {
  static constexpr bool kPairs = kTile.math == Math::fp16_sums;
  using Sum = std::conditional_t<kTile.math == Math::fp64, double,
                                 std::conditional_t<kTile.math == Math::int8, std::uint32_t, float>>;
  using Block = std::conditional_t<kPairs, std::uint32_t[2], Sum[4]>;  // 16 x 8

  Block blocks[kTile.warp_rows / 16][kTile.warp_columns / 8] = {};

  __device__ __forceinline__ void take(MmaAccumulators& other) {
#pragma unroll
    for (int i = 0; i < kTile.warp_rows / 16; ++i) {
#pragma unroll
      for (int j = 0; j < kTile.warp_columns / 2; ++j) blocks[i][j / 4][j % 4] += other.blocks[i][j / 4][j % 4];
    }
    other = {};
  }

  __device__ __forceinline__ void write_patch(int patch, Sum* target) const {
    struct alignas(2 * sizeof(Sum)) Two {
      Sum first;
      Sum second;
    };
    constexpr int kPitch = kTile.warp_columns + kPatchPadding;
    target += (gpu::lane_index() / 4 * kPitch) + (2 * (gpu::lane_index() % 4));
#pragma unroll
    for (int i = 0; i < kTile.warp_columns / 4; ++i) {
      const Block& block = blocks[patch][i / 2];
      Two& two = *reinterpret_cast<Two*>(target + (8 * (i % 2) * kPitch) + (8 * (i / 2)));
      if constexpr (kPairs) {
        two = {gpu::unpack<__half>(block[i % 2], 0), gpu::unpack<__half>(block[i % 2], 1)};
      } else {
        two = {block[2 * (i % 2)], block[(2 * (i % 2)) + 1]};
      }
    }
  }
};

template <Tile kTile>
using MmaWord = std::conditional_t<kTile.math == Math::fp64, double, std::uint32_t>;

// The k of one instruction.
template <Tile kTile>
constexpr int kSliceDepth = 8 * sizeof(MmaWord<kTile>) / kTile.element_bytes();

// Reads 16 rows of a slice of an operand as four words: a's for one instruction, or b's for two.
template <Tile kTile, class Layout, bool kAcross, bool kIsA>
class FragmentReader {
 public:
  using Word = MmaWord<kTile>;

  __device__ __forceinline__ explicit FragmentReader(int first_row) {
    const int lane = gpu::lane_index();
    int row = first_row + (lane / 4);
    int k = lane % 4;
    if constexpr (kByMatrix) {
      row = first_row + row_of(lane / 8) + (kAcross ? 0 : lane % 8);
      k = k_of(lane / 8) + (kAcross ? lane % 8 : 0);
    }
    offset_ = kAcross ? Layout::offset(k, kBytes * row) : Layout::offset(row, kBytes * k);
  }

  __device__ __forceinline__ void read(Word (&words)[4], std::uint32_t tile, int row, int k) const {
    const auto address = [&](int rows, int ks) {
      return kAcross ? Layout::moved(tile + offset_, ks, kBytes * rows)
                     : Layout::moved(tile + offset_, rows, kBytes * ks);
    };
    if constexpr (!kByMatrix) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words[i] = *static_cast<const Word*>(__cvta_shared_to_generic(address(row + row_of(i), k + k_of(i))));
      }
    } else if constexpr (kAcross) {
      gpu::load_four_matrices_transposed(words, address(row, k));
    } else {
      gpu::load_four_matrices(words, address(row, k));
    }
  }

 private:
  static constexpr int kBytes = kTile.element_bytes();
  static constexpr bool kByMatrix = kAcross ? kBytes == 2 : kBytes <= 4;

  static __device__ __forceinline__ int row_of(int word) { return 8 * (kIsA ? word % 2 : word / 2); }
  static __device__ __forceinline__ int k_of(int word) { return kSliceDepth<kTile> / 2 * (kIsA ? word / 2 : word % 2); }

  std::uint32_t offset_;
};

// An operand's option is to be e5m2 if it is fp8, and otherwise to lie across.
template <Tile kTile, bool kOptionA, bool kOptionB>
class MmaEngine {
  static constexpr bool kAcrossA = kOptionA && kTile.element_bytes() > 1;
  static constexpr bool kAcrossB = kOptionB && kTile.element_bytes() > 1;
  static constexpr int kBlocksA = kTile.warp_rows / 16;
  static constexpr int kBlocksB = kTile.warp_columns / 16;
  using Word = MmaWord<kTile>;

 public:
  using LoaderA = LineLoader<kTile, kTile.rows, kAcrossA>;
  using LoaderB = LineLoader<kTile, kTile.columns, kAcrossB>;
  static constexpr int kSlices = kTile.depth / kSliceDepth<kTile>;

  struct Slice {
    Word a[kBlocksA][4];
    Word b[kBlocksB][4];
  };

  __device__ __forceinline__ void read(Slice& slice, std::uint32_t a, int index) const {
    const std::uint32_t b = a + kTile.offset_of_b();
#pragma unroll
    for (int i = 0; i < kBlocksA; ++i) a_.read(slice.a[i], a, 16 * i, index * kSliceDepth<kTile>);
#pragma unroll
    for (int j = 0; j < kBlocksB; ++j) b_.read(slice.b[j], b, 16 * j, index * kSliceDepth<kTile>);
  }

  // Turning at the end of each row lets every instruction reuse an operand of the one before.
  static __device__ __forceinline__ void multiply(MmaAccumulators<kTile>& acc, const Slice& slice) {
#pragma unroll
    for (int j = 0; j < 2 * kBlocksB; ++j) {
#pragma unroll
      for (int step = 0; step < kBlocksA; ++step) {
        const int i = j % 2 == 0 ? step : kBlocksA - 1 - step;
        mma(acc.blocks[i][j], slice.a[i], {slice.b[j / 2][2 * (j % 2)], slice.b[j / 2][(2 * (j % 2)) + 1]});
      }
    }
  }

 private:
  static __device__ __forceinline__ void mma(typename MmaAccumulators<kTile>::Block& acc, const Word (&a)[4],
                                             const Word (&b)[2]) {
    if constexpr (kTile.math == Math::fp16) {
      gpu::mma_16x8x16<__half>(acc, a, b);
    } else if constexpr (kTile.math == Math::bf16) {
      gpu::mma_16x8x16<__nv_bfloat16>(acc, a, b);
    } else if constexpr (kTile.math == Math::fp16_sums) {
      gpu::mma_fp16_sums(acc, a, b);
    } else if constexpr (kTile.math == Math::fp8) {
      gpu::mma_fp8<kOptionA ? DType::e5m2 : DType::e4m3, kOptionB ? DType::e5m2 : DType::e4m3>(acc, a, b);
    } else if constexpr (kTile.math == Math::int8) {
      gpu::mma_int8(acc, a, b);
    } else if constexpr (kTile.math == Math::tf32) {
      const auto rounded = [](Word word) { return gpu::round_to_tf32(word); };
      gpu::mma_tf32(acc, {rounded(a[0]), rounded(a[1]), rounded(a[2]), rounded(a[3])}, {rounded(b[0]), rounded(b[1])});
    } else {
      gpu::mma_fp64(acc, a, b);
    }
  }

  FragmentReader<kTile, typename LoaderA::Layout, kAcrossA, true> a_{WarpPlace<kTile>::row()};
  FragmentReader<kTile, typename LoaderB::Layout, kAcrossB, false> b_{WarpPlace<kTile>::column()};
};

}  // namespace ridgeline::ops::matmul::sm80
