#include "kernel/widen.cuh"
#include "ops/mxfp4/conversions.h"
#include "ops/mxfp4/format.h"
#include "ops/steps.cuh"
#include "runtime/elements.h"

namespace ridgeline::ops::mxfp4 {
namespace {

// An offset into each of the three tensors, in its own elements.
struct Place {
  std::int64_t value = 0;
  std::int64_t byte = 0;
  std::int64_t scale = 0;

  RIDGELINE_HOST_DEVICE void advance(const Place& stride, std::int64_t count) {
    value += stride.value * count;
    byte += stride.byte * count;
    scale += stride.scale * count;
  }
};

// An item is a run of one row's blocks, long enough to pay for the divisions that find it.
struct Blocks {
  static constexpr int kRun = 32;

  Blocks(const TensorView& plain, const Mxfp4View& packed)
      : values(plain.data()),
        bytes(static_cast<std::uint8_t*>(packed.blocks.data())),
        scales(static_cast<std::uint8_t*>(packed.scales.data())),
        dtype(plain.dtype()),
        last(plain.rank() - 1),
        value_step(plain.strides()[-1]),
        byte_step(packed.blocks.strides()[-1]),
        runs_per_row(ceil_div(packed.scales.shape()[-1], kRun)),
        runs(packed.scales.element_count() / packed.scales.shape()[-1] * runs_per_row) {
    for (int axis = 0; axis <= last; ++axis) {
      extents[axis] = packed.scales.shape()[axis];
      strides[axis] = {plain.strides()[axis], packed.blocks.strides()[axis], packed.scales.strides()[axis]};
    }
    strides[last].value *= kBlockValues;
  }

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return runs; }

  RIDGELINE_HOST_DEVICE int blocks_in(std::int64_t item) const {
    return static_cast<int>(std::min<std::int64_t>(extents[last] - (item % runs_per_row * kRun), int{kRun}));
  }

  RIDGELINE_HOST_DEVICE Place start_of(std::int64_t item) const {
    Place place;
    place.advance(strides[last], item % runs_per_row * kRun);
    std::int64_t row = item / runs_per_row;
    for (int axis = last - 1; axis >= 0; --axis) {
      place.advance(strides[axis], row % extents[axis]);
      row /= extents[axis];
    }
    return place;
  }

  template <class Visitor>
  RIDGELINE_HOST_DEVICE void for_each_block(std::int64_t item, const Visitor& visit) const {
    Place place = start_of(item);
    for (int left = blocks_in(item); left > 0; --left) {
      visit(place);
      place.advance(strides[last], 1);
    }
  }

  void* values;
  std::uint8_t* bytes;
  std::uint8_t* scales;
  DType dtype;
  int last;  // the axis of blocks
  std::int64_t value_step;
  std::int64_t byte_step;
  std::int64_t runs_per_row;
  std::int64_t runs;
  std::int64_t extents[Dims::kMaxRank] = {};
  Place strides[Dims::kMaxRank];
};

struct Quantize : Blocks {
  Mxfp4Scaling scaling;

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    for_each_block(item, [&](const Place& block) {
      const auto value = [&](int i) { return load_float(values, dtype, block.value + (i * value_step)); };
      int peak = 0;
      for (int i = lanes.index; i < kBlockValues; i += Lanes::kCount) peak = std::max(peak, magnitude_bits(value(i)));
      const int scale = scale_for(lanes.max(peak), scaling);
      if (lanes.index == 0) scales[block.scale] = static_cast<std::uint8_t>(scale);

      const auto code = [&](int i) {
        return scale == kNanScale ? 0 : nearest_code(value(i) * value_of_scale((2 * kScaleBias) - scale));
      };
      for (int j = lanes.index; j < kBlockBytes; j += Lanes::kCount) {
        bytes[block.byte + (j * byte_step)] = static_cast<std::uint8_t>(code(2 * j) | (code((2 * j) + 1) << 4));
      }
    });
  }
};

struct Dequantize : Blocks {
  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    for_each_block(item, [&](const Place& block) {
      const float scale = value_of_scale(scales[block.scale]);
      for (int i = lanes.index; i < kBlockValues; i += Lanes::kCount) {
        const int code = bytes[block.byte + (i / 2 * byte_step)] >> (4 * (i % 2));
        store_float(values, dtype, block.value + (i * value_step), value_of_code(code) * scale);
      }
    });
  }
};

// The same for bf16, at the rate of a card's memory. A lane turns a word into a vector.
struct DequantizeVectors : Blocks {
  bool fits() const {
    std::int64_t misfit = (reinterpret_cast<std::intptr_t>(values) % 16) | (reinterpret_cast<std::intptr_t>(bytes) % 4);
    for (int axis = 0; axis <= last; ++axis) misfit |= (strides[axis].value % 8) | (strides[axis].byte % 4);
    return dtype == DType::bf16 && value_step == 1 && byte_step == 1 && misfit == 0;
  }

  __device__ __forceinline__ void operator()(std::int64_t item, WarpLanes lanes) const {
    constexpr int kWords = kBlockBytes / 4;
    const Place start = start_of(item);
    const int count = blocks_in(item);
    const auto for_own_blocks = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        const int block = (i * kRun / kWords) + (lanes.index / kWords);
        Place place = start;
        place.advance(strides[last], block);
        visit(i, block < count, place);
      }
    };
    std::uint32_t codes[kWords] = {};
    std::uint32_t powers[kWords] = {};
    for_own_blocks([&](int i, bool exists, const Place& place) {
      gpu::load_element_if(exists, codes[i],
                           reinterpret_cast<const std::uint32_t*>(bytes + place.byte) + (lanes.index % kWords));
      gpu::load_element_if(exists, powers[i], scales + place.scale);
    });
    for_own_blocks([&](int i, bool exists, const Place& place) {
      gpu::store_vector_if(exists, static_cast<__nv_bfloat16*>(values) + place.value + (8 * (lanes.index % kWords)),
                           gpu::widen_e2m1(codes[i], powers[i]));
    });
  }
};

}  // namespace

void quantize(const Context& context, const Mxfp4View& out, const TensorView& x, Mxfp4Scaling scaling) {
  run_or_launch(Quantize{{x, out}, scaling}, Blocks::kRun, context);
}

void dequantize(const Context& context, const TensorView& out, const Mxfp4View& x) {
  const DequantizeVectors in_vectors{{out, x}};
  if (context.device.kind == Device::Kind::cuda && in_vectors.fits()) return launch_step(in_vectors, context);
  run_or_launch(Dequantize{{out, x}}, Blocks::kRun, context);
}

}  // namespace ridgeline::ops::mxfp4
