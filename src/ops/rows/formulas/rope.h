// The rotary embedding and its backward pass, which has the transposed matrix.
#pragma once

#include "ops/rows/formulas/elementwise.h"

namespace ridgeline::rowwise {

// A column of the problem stands for two elements of a row, which are normally a pair. Interleaved pairs lie within a
// vector, so there the two vectors are the same ones as for halves, and each is turned by itself.
template <class Traits, bool kForward>
class Rope : public WithoutStatistic {
 public:
  using Share = typename Traits::Share;

  __device__ __forceinline__ void load(const Share& share) {
    load_side(share, 0);
    load_side(share, 1);
  }

  __device__ __forceinline__ void write(const Share& share, Statistic /*total*/) const {
    if constexpr (kWithinVectors) {
      if (!share.problem().own_angles) return write_side<true>(share, 0), write_side<true>(share, 1);
    }
    write_side<false>(share, 0);
    write_side<false>(share, 1);
  }

 private:
  using Values = typename Traits::Values;
  static constexpr int kWidth = Share::kWidth;
  static constexpr bool kWithinVectors = Traits::kInterleaved && kWidth > 1;

  __device__ __forceinline__ void load_side(const Share& share, int side) {
    const Problem& problem = share.problem();
    const auto turns = [&](std::int64_t column) { return column < problem.turned; };
    const auto to_angle = [&](std::int64_t column) -> std::int64_t {
      if (problem.own_angles) return Traits::kInterleaved && kWidth == 1 ? column + side : side * problem.turned;
      return kWithinVectors ? (((column + (side * problem.turned)) >> 1) & -kWidth) - column : 0;
    };
    share.gather(x_[side], kX, shift_of(problem, side), [](std::int64_t /*column*/) { return true; });
    share.gather(cos_[side], ops::rows::kCos, to_angle, turns);
    share.gather(sin_[side], ops::rows::kSin, to_angle, turns);
  }

  // With kHalves, a vector of pairs takes half of a vector of their angles.
  template <bool kHalves>
  __device__ __forceinline__ void write_side(const Share& share, int side) const {
    Values cos = cos_[side];
    Values sin = sin_[kForward || kWithinVectors ? side : 1 - side];
    if constexpr (kHalves) {
      const bool upper = ((share.column(0) + (side * share.problem().turned)) & kWidth) != 0;
      cos.lower_if(upper);
      sin.lower_if(upper);
    }
    share.scatter(kOut, shift_of(share.problem(), side), [&](int i) {
      const bool leads = (kWithinVectors ? i % 2 : side) == 0;
      const int angle = kHalves ? i / 2 : i;
      const float partner = kWithinVectors ? x_[side][i ^ 1] : x_[1 - side][i];
      const float other = partner * sin[kWithinVectors && !kHalves && !kForward ? i ^ 1 : angle];
      const float turned = fmaf(x_[side][i], cos[angle], leads == kForward ? -other : other);
      return share.column(i) < share.problem().turned ? turned : x_[side][i];
    });
  }

  // From a column of the problem to that of its first or second element. Those that are not turned come last.
  __device__ __forceinline__ static auto shift_of(const Problem& problem, int side) {
    return [&problem, side](std::int64_t column) {
      if (Traits::kInterleaved && kWidth == 1) return column + side;
      if (column < problem.turned) return side * problem.turned;
      return side == 0 ? problem.turned : problem.columns;
    };
  }

  Values x_[2], cos_[2], sin_[2];
};

template <class Traits>
class Formula<Traits, Op::rope> : public Rope<Traits, true> {};
template <class Traits>
class Formula<Traits, Op::rope_backward> : public Rope<Traits, false> {};

}  // namespace ridgeline::rowwise
