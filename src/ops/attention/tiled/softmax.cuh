// The online softmax of a thread's two rows.
#pragma once

#include <cfloat>

#include "kernel/operand_word.cuh"
#include "ops/attention/tiled/fragments.cuh"
#include "runtime/quick_math.h"

namespace ridgeline::ops::attention {

// Weights are 2^(scale * score - running max). The running max moves only once a weight would pass 2^kLimit, which
// spares most steps their shuffles and a multiplication of the sums. It then gives the largest score the weight
// 2^kPeak.
//
// In e4m3 the running max also moves down. Behind one dominant key, a long tail of weights would otherwise round to
// zero, although together they matter.
template <bool kFp8>
struct Softmax {
  // e4m3 ends at 448, and needs its weights near the top of its short range.
  // fp16 needs a little room below too, or it would lose the tail of 131072 keys.
  static constexpr float kPeak = kFp8 ? 6 : 4;
  static constexpr float kLimit = kFp8 ? 8.8F : kPeak;
  static constexpr float kMostTotal = 40;  // its log, to which a falling running max may take it

  enum class Trial : std::uint8_t { fits, too_large, too_small };

  float running_max[2] = {-FLT_MAX, -FLT_MAX};  // never -inf, which would be subtracted from itself
  float total[2] = {};                          // of this lane's weights
  // What rounding added to the largest weights. The sums are divided by a total that includes it, so that it cancels.
  float rounding[2] = {};

  struct Result {
    float factor;  // for the weighted sums
    float log2_total;
  };

  // e4m3 leaves so little room that try_online_softmax often fails unless a few steps have first raised the running max
  // as far as they can. All but the shortest work tiles repay those. Its steps count down.
  static constexpr int kScoutingSteps = 3;
  static constexpr int kLongWorkTile = 4;

  static __device__ __forceinline__ bool is_scouting(int steps, int step) {
    return kFp8 && steps > kLongWorkTile && step >= steps - kScoutingSteps;
  }
  static __device__ __forceinline__ bool is_worth_trying(int steps, int step) {
    return !kFp8 || (steps > kLongWorkTile && !is_scouting(steps, step));
  }

  // `sink` is in units of log 2, and -inf if there is none. It joins last, so that it costs the weights no precision.
  __device__ __forceinline__ Result finish(int row, float sink) const {
    const float top = fmaxf(running_max[row], sink);
    const float rescale = quick_exp2(running_max[row] - top);
    const auto add = [](float x, float y) { return x + y; };
    const float all = (rescale * over_row(total[row], add)) + quick_exp2(sink - top);
    const float rounded = kFp8 ? all : all + (rescale * over_row(rounding[row], add));
    return {all == 0 ? 0 : rescale * quick_reciprocal(rounded), top + __log2f(all)};
  }

  // Makes room for these scores; `scale` is positive. Returns whether the earlier sums must be multiplied by `rescale`.
  template <int kKeys>
  __device__ __forceinline__ bool update_max(gpu::Fragment<kKeys>& scores, float scale, bool must_move, bool may_fall,
                                             Factors& rescale) {
    float peaks[2][2];  // two chains a row hide the latency
    for_each_value(scores, [&](float score, int row, int column) {
      float& peak = peaks[row][column % 2];
      peak = column < 2 ? score : fmaxf(peak, score);
    });
    const float peak[] = {scale * fmaxf(peaks[0][0], peaks[0][1]), scale * fmaxf(peaks[1][0], peaks[1][1])};

    const auto misfits = [&](int row) {
      return peak[row] > running_max[row] + kLimit || (may_fall && peak[row] < running_max[row]);
    };
    const bool moves = must_move || __any_sync(~0U, misfits(0) || misfits(1));
    if (moves) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const auto most = [](float x, float y) { return fmaxf(x, y); };
        const float lowest = may_fall
                                 ? fmaxf(running_max[row] + __log2f(over_row(total[row], most)) - kMostTotal, -FLT_MAX)
                                 : running_max[row];
        const float moved = fmaxf(lowest, over_row(peak[row], most) - kPeak);
        rescale[row] = quick_exp2(running_max[row] - moved);
        total[row] *= rescale[row];
        running_max[row] = moved;
      }
    }
    return moves;
  }

  // Turns into weights the scores that there is room for.
  template <int kKeys>
  __device__ __forceinline__ void exponentiate(gpu::Fragment<kKeys>& scores, float scale) {
    for_each_value(scores, [&](float& score, int row, int) {
      score = quick_exp2(fmaf(score, scale, -running_max[row]));
      total[row] += score;
    });
  }

  template <int kKeys>
  __device__ __forceinline__ bool online_softmax(gpu::Fragment<kKeys>& scores, float scale, bool must_move,
                                                 bool may_fall, Factors& rescale) {
    const bool moves = update_max(scores, scale, must_move, may_fall, rescale);
    if (moves) {
      rounding[0] *= rescale[0];
      rounding[1] *= rescale[1];
    }
    exponentiate(scores, scale);
    return moves;
  }

  // Exponentiates without looking for the peak first, so that all else hides behind the exponentials. If the weights
  // do not fit, the step needs online_softmax(); they are too small only if the running max `may_fall`. `weights` is
  // written only after make_room(), which comes after kEarly words.
  template <int kEarly, class Weights, int kKeys, class MakeRoom>
  __device__ __forceinline__ Trial try_online_softmax(const gpu::Fragment<kKeys>& scores, float scale, bool may_fall,
                                                      Weights& weights, MakeRoom make_room) {
    float sums[2] = {-0.0F, -0.0F};
    std::uint32_t carries = 0;
    const auto word_of = [&](int i) {
      const std::uint32_t word = gpu::operand_word<Weights::kType>(i, [&](int at) {
        const int row = at / 2 % 2;
        const float weight = quick_exp2(fmaf(scores.values[at], scale, -running_max[row]));
        sums[row] += weight;
        return weight;
      });
      if constexpr (kFp8) carries |= word + 0x02020202U;  // 0x7E is where e4m3 saturates
      return word;
    };
    // Adding blockIdx.y, which is zero, stops ptxas from working the early words out in place, under the GEMM.
    std::uint32_t early[kEarly + 1];
#pragma unroll
    for (int i = 0; i < kEarly; ++i) early[i] = word_of(i);
    make_room();
#pragma unroll
    for (int i = 0; i < Weights::kWords; ++i) weights.set(i, i < kEarly ? early[i] + blockIdx.y : word_of(i));

    if constexpr (kFp8) {
      // Below a mean of a quarter, weights lose bits to e4m3, or to the tensor cores' sum beside a large one.
      const bool faint = may_fall && fminf(sums[0], sums[1]) < kKeys / 16.0F;
      if (__any_sync(~0U, faint || (carries & 0x80808080U) != 0))
        return __any_sync(~0U, faint) ? Trial::too_small : Trial::too_large;
    } else {
      // A weight that outweighs all before it would pass its rounding error on whole.
      constexpr float kSafeInFp16 = 32768;
      const auto stands_out = [&](int row) {
        return sums[row] > fminf((2 * total[row]) + (1 << static_cast<int>(kPeak)), kSafeInFp16);
      };
      if (__any_sync(~0U, stands_out(0) || stands_out(1))) [[unlikely]] {
        if (__any_sync(~0U, fmaxf(sums[0], sums[1]) > kSafeInFp16)) return Trial::too_large;
        float errors[2] = {-sums[0], -sums[1]};
#pragma unroll
        for (int i = 0; i < Weights::kWords; ++i) errors[i % 2] += weights.sum_of_word(i);
        rounding[0] += errors[0];
        rounding[1] += errors[1];
      }
    }
    total[0] += sums[0];
    total[1] += sums[1];
    return Trial::fits;
  }
};

}  // namespace ridgeline::ops::attention
