// The modifiers, applied to a warp's fragment of dots. Each is a loop behind a branch that the whole grid takes alike.
#pragma once

#include "ops/attention/tiled/score.cuh"
#include "ops/attention/tiled/step_lists.h"

namespace ridgeline::ops::attention {

// Where a fragment lies among a head's scores. Its first row and column are multiples of 16. If it is transposed, its
// rows are keys.
template <bool kTransposed>
struct FragmentScore {
  const Modifiers& modifiers;
  const Sequence& sequence;
  int head;
  int first_row;
  int first_column;

  // The thread's first row and column. What follows from a fresh index holds no register between the steps.
  __device__ __forceinline__ int2 own_place() const {
    const auto lane = static_cast<int>(gpu::fresh_thread_index() % gpu::kWarpThreads);
    return {first_row + (lane / 4), first_column + (2 * (lane % 4))};
  }

  template <int kWidth>
  __device__ __forceinline__ void scale_and_cap(gpu::Fragment<kWidth>& dots, Score score) const {
    for_each_value(dots, [&](float& dot, int, int) { dot = score.logit(dot); });
    if (modifiers.softcap.present()) apply_cap(dots, modifiers.softcap);
  }

  template <int kWidth>
  __device__ __forceinline__ void add_alibi(gpu::Fragment<kWidth>& logits) const {
    if (!modifiers.has_slopes()) return;
    const float slope = modifiers.slope_of(sequence.index, head);
    const int2 own = own_place();
    const auto apart = static_cast<float>(own.x - own.y + (kTransposed ? -sequence.own_key() : sequence.own_key()));
    for_each_value(logits, [&](float& logit, int row, int column) {
      logit = fmaf(-slope, fabsf(apart + static_cast<float>((8 * row) - column)), logit);
    });
  }

  template <int kWidth, class Element>
  static __device__ __forceinline__ void apply_pairs(gpu::Fragment<kWidth>& logits, const Element* upper,
                                                     const Element* lower) {
    using Word = std::conditional_t<sizeof(Element) == 1, std::uint16_t,
                                    std::conditional_t<sizeof(Element) == 2, std::uint32_t, std::uint64_t>>;
#pragma unroll
    for (int i = 0; i < logits.kValues; i += 2) {
      const auto pair =
          __builtin_bit_cast(std::array<Element, 2>,
                             Word{*reinterpret_cast<const Word*>((row_of(i) == 0 ? upper : lower) + column_of(i))});
      logits.values[i] = HeadScore::masked(logits.values[i], pair[0]);
      logits.values[i + 1] = HeadScore::masked(logits.values[i + 1], pair[1]);
    }
  }

  // What lies past the sequence's end reads the last row or column.
  template <bool kFewRegisters = kTransposed, int kWidth>
  __device__ __forceinline__ void apply_mask(gpu::Fragment<kWidth>& logits) const {
    constexpr int kPart = kFewRegisters && kWidth == 64 ? 32 : 64;  // the columns that are loaded together
    const Heads& mask = modifiers.mask;
    const std::int64_t down = kTransposed ? mask.column_stride : mask.row_stride;
    const auto across = static_cast<int>(kTransposed ? mask.row_stride : mask.column_stride);
    const int rows = kTransposed ? sequence.mask.keys : sequence.queries;
    const int last_column = (kTransposed ? sequence.queries : sequence.mask.keys) - 1;
    modifiers.with_mask([&](const auto* elements) {
      const int2 own = own_place();
      const auto start_of = [&](int row) {
        return elements + mask.offset(sequence.index, head, 0) + (min(own.x + (8 * row), rows - 1) * down);
      };
      const decltype(elements) starts[] = {start_of(0), start_of(1)};
      if (!kTransposed && !kFewRegisters && modifiers.mask_has_pairs && first_column + kWidth - 1 <= last_column)
        return apply_pairs(logits, starts[0] + own.y, starts[1] + own.y);
#pragma unroll
      for (int part = 0; part < kWidth; part += kPart) {
        if (part > 0 && first_column + part > last_column) break;
        for_each_value(logits, [&](float& logit, int row, int column) {
          if (column < part || column >= part + kPart) return;
          logit = HeadScore::masked(logit, starts[row][std::int64_t{min(own.y + column, last_column)} * across]);
        });
      }
    });
  }

  // What lies outside the window, or past the sequence's end.
  template <int kWidth>
  __device__ __forceinline__ void hide_unseen(gpu::Fragment<kWidth>& logits) const {
    const Mask mask = kTransposed ? sequence.mask.transposed(sequence.queries) : sequence.mask;
    const int rows = kTransposed ? sequence.mask.keys - first_row : kWarpRows;
    if (rows < kWarpRows ||
        !mask.shows_all(first_row, first_row + kWarpRows - 1, {first_column, first_column + kWidth}))
      hide(logits, mask, first_row, first_column, rows);
  }

  // Calls drop(value) for those that dropout drops.
  template <int kWidth, class Drop>
  __device__ __forceinline__ void for_each_dropped(gpu::Fragment<kWidth>& weights, Drop drop) const {
    if (!modifiers.dropout.drops()) return;
    const DropoutStream stream = modifiers.dropout.stream(sequence.index, head);
    const auto [row, own_column] = own_place();
#pragma unroll
    for (int i = 0; i < kWidth / 8; ++i) {
      const int column = own_column + (16 * (i / 2)) + (i % 2);
      const unsigned kept = kTransposed ? stream.draw(column, row) : stream.draw(row, column);
#pragma unroll
      for (int bit = 0; bit < 4; ++bit) {
        const int lower = kTransposed ? bit % 2 : bit / 2;
        const int right = kTransposed ? bit / 2 : bit % 2;
        if ((kept & (1U << bit)) == 0) drop(weights.values[(8 * (i / 2)) + (4 * right) + (2 * lower) + (i % 2)]);
      }
    }
  }
};

// A forward step of a general kernel, for the 16 queries from the work tile's row `first_row`.
class GeneralForwardStep {
 public:
  __device__ __forceinline__ GeneralForwardStep(const Modifiers& modifiers, const ForwardWorkTile& work_tile,
                                                int first_row, int first_key)
      : site_{modifiers, work_tile.sequence, work_tile.head, work_tile.first_query + first_row, first_key},
        work_tile_(work_tile) {}

  // Whether the online softmax takes the dots as they are.
  static __device__ __forceinline__ bool folds(const Modifiers& modifiers, const ForwardWorkTile& work_tile) {
    return work_tile.score.folds() && !modifiers.change_logits();
  }
  static __device__ __forceinline__ float folded_scale(const Modifiers& modifiers, const ForwardWorkTile& work_tile) {
    return folds(modifiers, work_tile) ? work_tile.score.scale : 1;
  }

  template <int kKeys>
  __device__ __forceinline__ void apply(gpu::Fragment<kKeys>& dots, bool reads_mask) const {
    const bool scales = !folds(site_.modifiers, work_tile_);
    if (scales) {
      site_.scale_and_cap(dots, work_tile_.score.scaled_by(1 / kLog2E));
      site_.add_alibi(dots);
    }
    if (reads_mask) site_.apply_mask(dots);
    // Rounded here: in the exponent's fma, a huge logit would not cancel with the running max.
    if (scales) for_each_value(dots, [](float& logit, int, int) { logit = __fmul_rn(logit, kLog2E); });
    site_.hide_unseen(dots);
  }

  template <int kKeys>
  __device__ __forceinline__ void drop(gpu::Fragment<kKeys>& weights) const {
    site_.for_each_dropped(weights, [](float& weight) { weight = 0; });
  }

 private:
  FragmentScore<false> site_;
  const ForwardWorkTile& work_tile_;
};

// A backward step of a general kernel, for a warp's 16 keys.
struct GeneralBackwardStep {
  FragmentScore<true> site;
  Score score;
  const float* log2_totals;  // these two as of_column() takes them
  const float* shifts;       // may be null
  bool reads_mask;

  // In fp16, a key that a bias holds down would have only subnormal weights. So dv's operand is lifted by this.
  template <DType kDType>
  static constexpr float kLift = kDType == DType::fp16 ? 1024 : 1;

  template <DType kDType>
  static __device__ __forceinline__ float dv_scale(const Dropout& dropout) {
    return dropout.scale / kLift<kDType>;
  }

  // Calls set(i, word) for dv's operand, and leaves in place of the transposed dots the factors for gradient(): the
  // weights times the soft cap's derivative, and negative where they were dropped.
  template <DType kDType, int kQueries, class Set>
  __device__ __forceinline__ void apply(gpu::Fragment<kQueries>& dots, Set set) const {
    constexpr int kWords = kQueries / 4;
    const SoftCap& cap = site.modifiers.softcap;
    float* const values = dots.values;
    site.scale_and_cap(dots, score);
    std::uint32_t slopes[kWords] = {};  // pairs in fp16
    if (cap.present()) {
#pragma unroll
      for (int i = 0; i < kWords; ++i)
        slopes[i] = gpu::pack_word<__half>(cap.slope(values[2 * i]), cap.slope(values[(2 * i) + 1]));
    }
    site.add_alibi(dots);
    if (reads_mask) site.apply_mask(dots);
    if (shifts != nullptr)
      for_each_value(dots, [&](float& logit, int, int column) { logit -= of_column(shifts, column); });
    to_log2_weights(dots, Score{}, log2_totals);
    site.hide_unseen(dots);
    for_each_value(dots, [](float& weight, int, int) { weight = quick_exp2(weight); });
    site.for_each_dropped(dots, [](float& weight) { weight = -weight; });
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      set(i, gpu::operand_word<kDType>(i, [&](int at) { return values[at] < 0 ? 0 : kLift<kDType> * values[at]; }));
    if (!cap.present()) return;
#pragma unroll
    for (int i = 0; i < 2 * kWords; ++i) values[i] *= gpu::unpack<__half>(slopes[i / 2], i % 2);
  }

  static __device__ __forceinline__ float gradient(const Dropout& dropout, float factor, float dweight, float mean) {
    return Score::gradient(fabsf(factor), factor > 0 ? dweight * dropout.scale : 0, mean);
  }
};

}  // namespace ridgeline::ops::attention
