// Turns packed MXFP4 experts into bf16, for the products that read them transposed.
#include "ops/moe/matrices.h"
#include "ops/moe/training/passes.h"
#include "ops/steps.cuh"
#include "runtime/cuda/device.h"

namespace ridgeline::ops::moe::training {
namespace {

// An item is a pair of rows.
struct Widen {
  // In ToBf16 these columns are part of one word of each of a pair's four threads. With __nv_bfloat162 as its members,
  // it would be stored in four pieces.
  static constexpr int kColumns = 8;
  struct alignas(16) Vector {
    std::uint32_t words[4];
  };

  Matrices from;
  __nv_bfloat16* to;

  RIDGELINE_HOST_DEVICE std::int64_t items() const { return std::int64_t{from.experts} * from.pairs(); }

  template <class Lanes>
  RIDGELINE_HOST_DEVICE void operator()(std::int64_t item, Lanes lanes) const {
    const auto expert = static_cast<int>(item / from.pairs());
    const auto pair = static_cast<int>(item % from.pairs());
    if (from.encoding == Encoding::mxfp4_to_bf16) {
      const std::array rows{from.row_of(pair, 0), from.row_of(pair, 1)};
      const std::array bases{from.bases(expert)[rows[0]], from.bases(expert)[rows[1]]};
      for (int column = kColumns * lanes.index; column < from.columns; column += kColumns * Lanes::kCount) {
        const std::array<Vector, 2> vectors = vectors_at(expert, pair, column, bases);
        for (int half = 0; half < 2; ++half)
          *reinterpret_cast<Vector*>(start_of(expert, rows[half]) + column) = vectors[half];
      }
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

  RIDGELINE_HOST_DEVICE std::array<Vector, 2> vectors_at(int expert, int pair, int column,
                                                         const std::array<float, 2>& bases) const {
    using Layout = StepLayout<ToBf16>;
    const std::byte* step = from.packed_step<ToBf16>(expert, pair / kTilePairs, column / ToBf16::kColumns);
    const Slot slot = ToBf16::slot_of(0, column % ToBf16::kColumns);
    const int thread = 4 * (pair % kTilePairs);
    const auto* words = reinterpret_cast<const std::uint32_t*>(step + Layout::word_at(thread, slot.word));
    const std::byte* scales = step + Layout::scales_at(thread) + slot.scale;
    std::array<Vector, 2> vectors;
    for (int quarter = 0; quarter < 4; ++quarter) {
      const auto twos = ToBf16::widen(words[Layout::word_at(quarter, 0) / 4]);
      for (int half = 0; half < 2; ++half) {
        const std::uint32_t two = slot.place == 0 ? twos[half] : twos[2 + half];
        const auto scale = __builtin_bit_cast(float, static_cast<std::uint32_t>(scales[half]) << 23U);
        const auto value_of = [&](std::uint32_t bits) { return __builtin_bit_cast(float, bits) * scale * bases[half]; };
        const __nv_bfloat162_raw raw = __floats2bfloat162_rn(value_of(two << 16U), value_of(two & 0xFFFF0000U));
        vectors[half].words[quarter] = __builtin_bit_cast(std::uint32_t, raw);
      }
    }
    return vectors;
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
