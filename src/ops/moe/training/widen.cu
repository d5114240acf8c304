// Turns packed MXFP4 experts into bf16, for the products that read them transposed.
#include "ops/moe/matrices.h"
#include "ops/moe/training/passes.h"
#include "ops/steps.cuh"
#include "runtime/cuda/device.h"

namespace ridgeline::ops::moe::training {
namespace {

// An item is a pair of rows.
struct Widen {
  static constexpr int kRun = 16;  // columns, which in ToBf16 are one word of each of a pair's four threads

  struct alignas(16) Eight {
    __nv_bfloat162 twos[4];
  };

  Matrices from;
  __nv_bfloat16* to;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return std::int64_t{from.experts} * from.pairs(); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const auto expert = static_cast<int>(item / from.pairs());
    const auto pair = static_cast<int>(item % from.pairs());
    if (from.encoding == Encoding::mxfp4_to_bf16) {
      for (int column = kRun * lanes.index; column < from.columns; column += kRun * Lanes::kCount)
        widen_run(expert, pair, column);
      return;
    }
    for (int i = lanes.index; i < 2 * from.columns; i += Lanes::kCount) {
      const int row = from.row_of(pair, i % 2);
      const float base = from.encoding == Encoding::checkpoint ? 1 : from.bases(expert)[row];
      start_of(expert, row)[i / 2] = __float2bfloat16_rn(from.at(expert, pair, i % 2, i / 2) * base);
    }
  }

  RIDGELINE_HOST_DEVICE __nv_bfloat16* start_of(int expert, int row) const {
    return to + (((std::int64_t{expert} * from.rows) + row) * from.columns);
  }

  RIDGELINE_HOST_DEVICE void widen_run(int expert, int pair, int column) const {
    std::array<std::array<std::uint32_t, 4>, 4> quarters;
    for (int i = 0; i < 4; ++i) quarters[i] = ToBf16::widen(from.find<ToBf16>(expert, pair, 0, column + (2 * i)).word);
    std::array<float, 2> scales;
    std::array<float, 2> bases;
    for (int half = 0; half < 2; ++half) {
      scales[half] = __builtin_bit_cast(float, from.find<ToBf16>(expert, pair, half, column).scale << 23U);
      bases[half] = from.bases(expert)[from.row_of(pair, half)];
    }
    for (int part = 0; part < 4; ++part) {
      const int half = part % 2;
      const auto value_of = [&](std::uint32_t bits) {
        return __builtin_bit_cast(float, bits) * scales[half] * bases[half];
      };
      Eight eight;
      for (int i = 0; i < 4; ++i)
        eight.twos[i] =
            __floats2bfloat162_rn(value_of(quarters[i][part] << 16U), value_of(quarters[i][part] & 0xFFFF0000U));
      reinterpret_cast<Eight*>(start_of(expert, from.row_of(pair, half)) + column)[part / 2] = eight;
    }
  }
};

}  // namespace

void widen(const Context& context, const TensorView& out, const PackedExperts& packed) {
  const Matrices matrices = matrices_of("moe_experts", "a weight", packed);
  gpu::supported_facts_of(context);
  const gpu::DeviceGuard guard(context.device);
  run_or_launch(Widen{matrices, static_cast<__nv_bfloat16*>(out.data())}, 2, context);
}

}  // namespace ridgeline::ops::moe::training
