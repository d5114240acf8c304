// Turns a checkpoint's MXFP4 weights into the encoding that their scales allow, and back.
#include <algorithm>
#include <vector>

#include "ops/moe/matrices.h"
#include "ops/steps.cuh"
#include "ridgeline/error.h"
#include "runtime/arguments.h"
#include "runtime/cuda/check.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/scratch.h"
#include "runtime/text.h"

namespace ridgeline {
namespace ops::moe {
namespace {

using mxfp4::kBlockBytes;
using mxfp4::kNanScale;

struct Packing {
  Matrices to;
  std::uint8_t* blocks;
  std::uint8_t* scales;
  std::array<std::int64_t, 4> block_strides;
  std::array<std::int64_t, 3> scale_strides;

  struct Span {
    int lowest;
    int highest;
  };

  RIDGELINE_HOST_DEVICE std::uint8_t& byte(int expert, int row, int index) const {
    return blocks[(expert * block_strides[0]) + (row * block_strides[1]) + (index / kBlockBytes * block_strides[2]) +
                  (index % kBlockBytes * block_strides[3])];
  }

  RIDGELINE_HOST_DEVICE std::uint8_t& scale(int expert, int row, int block) const {
    return scales[(expert * scale_strides[0]) + (row * scale_strides[1]) + (block * scale_strides[2])];
  }

  RIDGELINE_HOST_DEVICE bool is_zero(int expert, int row, int block) const {
    unsigned codes = 0;
    for (int i = 0; i < kBlockBytes; ++i) codes |= byte(expert, row, (block * kBlockBytes) + i);
    return (codes & 0x77U) == 0;
  }

  // Of a row's scales. Those of blocks of zeros mean nothing, unless they are NaN.
  template <class Lanes>
  RIDGELINE_HOST_DEVICE Span span_of(int expert, int row, Lanes lanes) const {
    Span span{kNanScale, 0};
    for (int block = lanes.index; block < to.columns / kBlockColumns; block += Lanes::kCount) {
      const int own = scale(expert, row, block);
      if (!is_zero(expert, row, block) || own == kNanScale)
        span = {std::min(span.lowest, own), std::max(span.highest, own)};
    }
    return {-lanes.max(-span.lowest), lanes.max(span.highest)};
  }
};

struct MeasureSpreads : Packing {
  std::uint8_t* spreads;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return std::int64_t{to.experts} * to.rows; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const auto [lowest, highest] = span_of(static_cast<int>(item / to.rows), static_cast<int>(item % to.rows), lanes);
    if (lanes.index == 0) spreads[item] = highest == kNanScale ? kNanScale : std::max(highest - lowest, 0);
  }
};

// An item is a pair of rows, or the zeros that stand for one at the end of a tile.
template <class Format>
struct Rearrange : Packing {
  RIDGELINE_HOST_DEVICE std::int64_t items() const { return std::int64_t{to.experts} * to.tiles() * kTilePairs; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const auto expert = static_cast<int>(item / (to.tiles() * kTilePairs));
    const auto pair = static_cast<int>(item % (to.tiles() * kTilePairs));
    std::array<int, 2> base{};
    for (int half = 0; half < 2; ++half) {
      if (pair >= to.pairs()) continue;
      const int row = to.row_of(pair, half);
      base[half] = std::max(span_of(expert, row, lanes).highest - Format::kPeakAboveBase, 1);
      if (lanes.index == 0) to.bases(expert)[row] = __builtin_bit_cast(float, base[half] << 23);
    }
    for (int step = lanes.index; step < ceil_div(to.columns, Format::kColumns); step += Lanes::kCount) {
      fill_step(expert, pair, step, base);
    }
  }

  RIDGELINE_HOST_DEVICE void fill_step(int expert, int pair, int step, const std::array<int, 2>& base) const {
    using Layout = StepLayout<Format>;
    std::byte* target = to.packed_step<Format>(expert, pair / kTilePairs, step);
    const int first_thread = 4 * (pair % kTilePairs);
    std::uint32_t words[4][Format::kWords] = {};
    for (int half = 0; half < 2; ++half) {
      for (int i = 0; i < Format::kColumns; ++i) {
        const int column = (step * Format::kColumns) + i;
        const bool exists = pair < to.pairs() && column < to.columns;
        const int row = to.row_of(pair, half);
        const Slot slot = Format::slot_of(half, i);
        const unsigned code = exists ? unsigned{byte(expert, row, column / 2)} >> (4 * (i % 2)) & 0xFU : 0;
        words[slot.quarter][slot.word] |= Format::bits_of(code, slot.place);
        if (i % kBlockColumns != 0) continue;
        const int block = column / kBlockColumns;
        const int shift = exists && !is_zero(expert, row, block) ? Format::kScaleBias - base[half] : 0;
        target[Layout::scales_at(first_thread) + slot.scale] =
            static_cast<std::byte>(exists ? scale(expert, row, block) + shift : 0);
      }
    }
    for (int quarter = 0; quarter < 4; ++quarter) {
      for (int word = 0; word < Format::kWords; ++word) {
        *reinterpret_cast<std::uint32_t*>(target + Layout::word_at(first_thread + quarter, word)) =
            words[quarter][word];
      }
    }
  }
};

struct CopyAsItIs : Packing {
  RIDGELINE_HOST_DEVICE std::int64_t items() const { return std::int64_t{to.experts} * to.rows; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const auto expert = static_cast<int>(item / to.rows);
    const auto row = static_cast<int>(item % to.rows);
    for (int i = lanes.index; i < to.columns / 2; i += Lanes::kCount) {
      to.row_codes(expert, row)[i] = std::byte{byte(expert, row, i)};
      if (i % kBlockBytes == 0)
        to.row_scales(expert, row)[i / kBlockBytes] = std::byte{scale(expert, row, i / kBlockBytes)};
    }
  }
};

// An item is a row.
struct Unpack : Packing {
  RIDGELINE_HOST_DEVICE std::int64_t items() const { return std::int64_t{to.experts} * to.rows; }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const auto expert = static_cast<int>(item / to.rows);
    const auto pair = static_cast<int>(item % to.rows / 2);
    const auto half = static_cast<int>(item % 2);
    for (int block = lanes.index; block < to.columns / kBlockColumns; block += Lanes::kCount) {
      if (to.encoding == Encoding::mxfp4_to_e5m2) restore<ToE5m2>(expert, pair, half, block);
      if (to.encoding == Encoding::mxfp4_to_bf16) restore<ToBf16>(expert, pair, half, block);
      if (to.encoding == Encoding::checkpoint) copy(expert, to.row_of(pair, half), block);
    }
  }

  template <class Format>
  RIDGELINE_HOST_DEVICE void restore(int expert, int pair, int half, int block) const {
    const int row = to.row_of(pair, half);
    const auto code_at = [&](int column) {
      const auto found = to.find<Format>(expert, pair, half, column);
      unsigned code = 0;
      for (unsigned bit = 1; bit < 16; bit *= 2)
        code |= (found.word & Format::bits_of(bit, found.place)) != 0 ? bit : 0;
      return code;
    };
    for (int i = block * kBlockBytes; i < (block + 1) * kBlockBytes; ++i) {
      byte(expert, row, i) = code_at(2 * i) | (code_at((2 * i) + 1) << 4U);
    }
    const int base = __builtin_bit_cast(int, to.bases(expert)[row]) >> 23;
    const auto held = static_cast<int>(to.find<Format>(expert, pair, half, block * kBlockColumns).scale);
    scale(expert, row, block) = is_zero(expert, row, block) ? held : held + base - Format::kScaleBias;
  }

  RIDGELINE_HOST_DEVICE void copy(int expert, int row, int block) const {
    for (int i = block * kBlockBytes; i < (block + 1) * kBlockBytes; ++i) {
      byte(expert, row, i) = static_cast<std::uint8_t>(to.row_codes(expert, row)[i]);
    }
    scale(expert, row, block) = static_cast<std::uint8_t>(to.row_scales(expert, row)[block]);
  }
};

int widest_spread(const Packing& packing, const Context& context) {
  std::vector<std::uint8_t> spreads(static_cast<std::size_t>(packing.to.experts) * packing.to.rows);
  if (spreads.empty()) return 0;
  if (context.device.kind == Device::Kind::cpu) {
    run_step(MeasureSpreads{packing, spreads.data()}, 1);
  } else {
    std::uint8_t* on_card = nullptr;
    const gpu::Scratch scratch(context, {{on_card, std::ssize(spreads)}});
    launch_step(MeasureSpreads{packing, on_card}, context);
    gpu::check(cudaMemcpyAsync(spreads.data(), on_card, spreads.size(), cudaMemcpyDeviceToHost, context.stream),
               "reading the spread of the scales");
    gpu::check(cudaStreamSynchronize(context.stream), "measuring the spread of the scales");
  }
  return std::ranges::max(spreads);
}

Encoding pack(const Packing& packing, const PackOptions& options, const Context& context) {
  const int spread = widest_spread(packing, context);
  const auto allows = [&](Encoding encoding) { return static_cast<int>(encoding) >= options.least_encoding; };
  if (options.activations == DType::e4m3 && spread <= ToE5m2::kWidestSpread && allows(Encoding::mxfp4_to_e5m2)) {
    run_or_launch(Rearrange<ToE5m2>{packing}, 2, context);
    return Encoding::mxfp4_to_e5m2;
  }
  if (spread <= ToBf16::kWidestSpread && allows(Encoding::mxfp4_to_bf16)) {
    run_or_launch(Rearrange<ToBf16>{packing}, 2, context);
    return Encoding::mxfp4_to_bf16;
  }
  run_or_launch(CopyAsItIs{packing}, 1, context);
  return Encoding::checkpoint;
}

Packing packing_of(const Matrices& matrices, const Mxfp4View& weights) {
  Packing packing{matrices,
                  static_cast<std::uint8_t*>(weights.blocks.data()),
                  static_cast<std::uint8_t*>(weights.scales.data()),
                  {},
                  {}};
  std::ranges::copy(weights.blocks.strides(), packing.block_strides.begin());
  std::ranges::copy(weights.scales.strides(), packing.scale_strides.begin());
  return packing;
}

Dims shape_of(const char* op, const Mxfp4View& weights) {
  const Dims& scales = weights.scales.shape();
  if (weights.blocks.dtype() != DType::uint8 || weights.scales.dtype() != DType::uint8 || scales.size() != 3 ||
      weights.blocks.shape() != Dims{scales[0], scales[1], scales[2], kBlockBytes} || scales[2] > kMaxWidth) {
    fail<InvalidArgument>(op, ": blocks is ", weights.blocks.dtype(), ' ', weights.blocks.shape(), " and scales is ",
                          weights.scales.dtype(), ' ', scales,
                          "; they must be uint8 [experts, out, in / 32, 16] and [experts, out, in / 32]");
  }
  return {scales[0], scales[1], scales[2] * kBlockColumns};
}

}  // namespace
}  // namespace ops::moe

std::int64_t packed_expert_bytes(const Dims& shape, DType activations) {
  const ops::moe::Matrices matrices = ops::moe::matrices_of_shape("packed_expert_bytes", "the shape", shape);
  return matrices.experts * packed_bytes_of_one(matrices, activations);
}

PackedExperts pack_experts(const Context& context, const TensorView& storage, const Mxfp4View& weights,
                           const PackOptions& options) {
  constexpr const char* kOp = "pack_experts";
  const Dims shape = ops::moe::shape_of(kOp, weights);
  const auto matrices = ops::moe::matrices_in(kOp, "the weights' shape", storage, shape, options);
  ops::check_memory(kOp, context.device, {{"storage", storage}},
                    {{"blocks", weights.blocks}, {"scales", weights.scales}});
  const gpu::DeviceGuard guard(context.device);
  return {storage, shape, options,
          static_cast<int>(ops::moe::pack(ops::moe::packing_of(matrices, weights), options, context))};
}

void unpack_experts(const Context& context, const Mxfp4View& out, const PackedExperts& packed) {
  constexpr const char* kOp = "unpack_experts";
  const auto matrices = ops::moe::matrices_of(kOp, "packed", packed);
  if (const Dims shape = ops::moe::shape_of(kOp, out); shape != packed.shape) {
    fail<InvalidArgument>(kOp, ": out has room for ", shape, " but the weights are ", packed.shape);
  }
  ops::check_memory(kOp, context.device, {{"blocks", out.blocks}, {"scales", out.scales}},
                    {{"storage", packed.storage}});
  const gpu::DeviceGuard guard(context.device);
  ops::run_or_launch(ops::moe::Unpack{ops::moe::packing_of(matrices, out)}, 1, context);
}

}  // namespace ridgeline
