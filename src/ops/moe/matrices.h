// One weight matrix of each expert, in any encoding.
#pragma once

#include <cmath>
#include <cstddef>

#include "ops/moe/grid.h"
#include "ops/moe/packing.h"
#include "ridgeline/moe.h"

namespace ridgeline::ops::moe {

constexpr int kMaxExperts = 1024;
constexpr int kMaxWidth = 1 << 17;

constexpr int kScaleBlock = 128;  // the side of a block of fp8 weights, and the length of one of activations

// Null if they are absent.
struct BlockScales {
  const float* data = nullptr;
  std::int64_t strides[3] = {};

  RIDGELINE_HOST_DEVICE const float* of_row(int expert, int row) const {
    return data + (expert * strides[0]) + (row / kScaleBlock * strides[1]);
  }
};

// Rows go in pairs, which one thread sums: a gate and its linear part, or in w2 two neighbours.
struct Matrices {
  std::byte* data = nullptr;
  Encoding encoding = Encoding::bf16;
  int experts = 0;
  int rows = 0;
  int columns = 0;
  bool stacked = false;
  Grid scales = {};  // these two are [experts, rows]
  Grid bias = {};
  std::int64_t expert_bytes = 0;  // if they are packed
  BlockScales blocks = {};

  RIDGELINE_HOST_DEVICE int pairs() const { return rows / 2; }
  RIDGELINE_HOST_DEVICE int tiles() const { return ceil_div(pairs(), kTilePairs); }
  RIDGELINE_HOST_DEVICE int row_of(int pair, int half) const {
    return stacked ? (half * pairs()) + pair : (2 * pair) + half;
  }

  RIDGELINE_HOST_DEVICE std::byte* packed(int expert) const { return data + (expert * expert_bytes); }

  template <class Format>
  RIDGELINE_HOST_DEVICE std::byte* packed_step(int expert, int tile, int step) const {
    return packed(expert) + StepLayout<Format>::start(columns, tile, step);
  }

  // A packed expert ends with its rows' bases.
  RIDGELINE_HOST_DEVICE float* bases(int expert) const { return reinterpret_cast<float*>(packed(expert + 1)) - rows; }

  // These two are for the encoding `checkpoint`.
  RIDGELINE_HOST_DEVICE std::byte* row_codes(int expert, int row) const {
    return packed(expert) + (std::int64_t{row} * (columns / 2));
  }
  RIDGELINE_HOST_DEVICE std::byte* row_scales(int expert, int row) const {
    return row_codes(expert, rows) + (std::int64_t{row} * (columns / kBlockColumns));
  }

  // Before its row's scale.
  RIDGELINE_HOST_DEVICE float at(int expert, int pair, int half, int column) const {
    const std::int64_t index = (((std::int64_t{expert} * rows) + row_of(pair, half)) * columns) + column;
    switch (encoding) {
      case Encoding::bf16:
        return load_float(data, DType::bf16, index);
      case Encoding::e4m3:
        return static_cast<float>(reinterpret_cast<const __nv_fp8_e4m3*>(data)[index]) *
               (blocks.data == nullptr
                    ? 1
                    : blocks.of_row(expert, row_of(pair, half))[column / kScaleBlock * blocks.strides[2]]);
      case Encoding::mxfp4_to_e5m2: {
        const auto [word, scale, place] = find<ToE5m2>(expert, pair, half, column);
        const auto [low, high] = ToE5m2::widen(word, scale);
        return __half2float(__ushort_as_half(((place < 4 ? low : high) >> (8 * (place % 4)) & 0xFFU) << 8U));
      }
      case Encoding::mxfp4_to_bf16: {
        const auto [word, scale, place] = find<ToBf16>(expert, pair, half, column);
        const auto [a, b, c, d] = ToBf16::widen(word);
        const std::uint32_t both = place < 4 ? (place < 2 ? a : b) : (place < 6 ? c : d);
        return __builtin_bit_cast(float, both >> (16 * (place % 2)) << 16U) * __builtin_bit_cast(float, scale << 23U);
      }
      default:
        return in_checkpoint(expert, row_of(pair, half), column);
    }
  }

  struct Found {
    std::uint32_t word;
    std::uint32_t scale;
    unsigned place;
  };

  template <class Format>
  RIDGELINE_HOST_DEVICE Found find(int expert, int pair, int half, int column) const {
    using Layout = StepLayout<Format>;
    const std::byte* step = packed_step<Format>(expert, pair / kTilePairs, column / Format::kColumns);
    const Slot slot = Format::slot_of(half, column % Format::kColumns);
    const int thread = (4 * (pair % kTilePairs)) + slot.quarter;
    return {*reinterpret_cast<const std::uint32_t*>(step + Layout::word_at(thread, slot.word)),
            static_cast<std::uint32_t>(step[Layout::scales_at(thread) + slot.scale]),
            static_cast<unsigned>(slot.place)};
  }

 private:
  RIDGELINE_HOST_DEVICE float in_checkpoint(int expert, int row, int column) const {
    const auto scale = static_cast<int>(row_scales(expert, row)[column / kBlockColumns]);
    const int code = static_cast<int>(row_codes(expert, row)[column / 2]) >> (4 * (column % 2)) & 0xF;
    return mxfp4::value_of_code(code) * mxfp4::value_of_scale(scale);
  }
};

// For weights [experts, out, in]. These throw InvalidArgument for a shape past the limits, or storage that does not fit
// it.
Matrices matrices_of_shape(const char* op, const char* name, const Dims& shape);
Matrices matrices_in(const char* op, const char* name, const TensorView& storage, const Dims& shape,
                     const PackOptions& options);  // without an encoding
Matrices matrices_of(const char* op, const char* name, const PackedExperts& packed);

// What an expert takes in the largest encoding that those activations can have.
std::int64_t packed_bytes_of_one(const Matrices& matrices, DType activations);

}  // namespace ridgeline::ops::moe
