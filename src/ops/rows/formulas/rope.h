// The rotary embedding and its backward pass, which has the transposed matrix.
#pragma once

#include "ops/rows/formulas/elementwise.h"

namespace ridgeline::rowwise {

// A column of the problem stands for two elements of a row, which are normally a pair. Interleaved pairs lie within a
// vector, so there the two vectors are the same ones as for halves, and each is turned by itself.
template <class Traits>
class Formula<Traits, Op::rope> : public WithoutStatistic {
 public:
  using Share = typename Traits::Share;

  __device__ __forceinline__ void load(const Share& share) {
    const Problem& problem = share.problem();
    share.gather(x_[0], kX, place(problem, 0));
    share.gather(x_[1], kX, place(problem, 1));
    const auto load_angles = [&](int side) {
      const auto angle = [&](std::int64_t column) -> std::int64_t {
        if (column >= problem.turned) return -1;
        if (problem.own_angles) return place(problem, side)(column);
        if (within_vectors(problem)) return (place(problem, side)(column) / 2) & -kWidth;
        return side == 0 ? column : -1;
      };
      share.gather(cos_[side], ops::rows::kCos, angle);
      share.gather(sin_[side], ops::rows::kSin, angle);
    };
    load_angles(0);
    load_angles(1);
  }

  __device__ __forceinline__ void write(const Share& share, Statistic /*total*/) const {
    const Problem& problem = share.problem();
    const bool forward = problem.op == Op::rope;
    const bool own = problem.own_angles;
    const auto store = [&](int side, auto turned) {
      share.scatter(kOut, place(problem, side),
                    [&](int i) { return share.column(i) < problem.turned ? turned(i) : x_[side][i]; });
    };
    if constexpr (kWidth > 1) {
      const auto turn_vector = [&](int side) {
        const bool upper = (place(problem, side)(share.column(0)) & kWidth) != 0;
        const auto of = [&](const Values& table, int i) {
          return own ? table[i] : (upper ? table[(kWidth + i) / 2] : table[i / 2]);
        };
        store(side, [&](int i) {
          const float sin = forward ? of(sin_[side], i) : -of(sin_[side], i ^ 1);
          return (x_[side][i] * of(cos_[side], i)) + (x_[side][i ^ 1] * (i % 2 == 0 ? -sin : sin));
        });
      };
      if (problem.interleaved) return turn_vector(0), turn_vector(1);
    }
    const Values cos = own ? cos_[1] : cos_[0];
    const Values sin = own ? sin_[1] : sin_[0];
    store(0, [&](int i) { return (x_[0][i] * cos_[0][i]) + (x_[1][i] * (forward ? -sin_[0][i] : sin[i])); });
    store(1, [&](int i) { return (x_[1][i] * cos[i]) + (x_[0][i] * (forward ? sin[i] : -sin_[0][i])); });
  }

 private:
  using Values = typename Traits::Values;
  static constexpr int kWidth = Share::kWidth;

  __device__ __forceinline__ static bool within_vectors(const Problem& problem) {
    return kWidth > 1 && problem.interleaved;
  }

  // Maps a column of the problem to that of its first or second element. Those that are not turned come last.
  __device__ __forceinline__ static auto place(const Problem& problem, int side) {
    return [&problem, side](std::int64_t column) {
      if (kWidth == 1 && problem.interleaved) return (2 * column) + side;
      if (column < problem.turned) return column + (side * problem.turned);
      return column + (side == 0 ? problem.turned : problem.columns);
    };
  }

  Values x_[2], cos_[2], sin_[2];
};

}  // namespace ridgeline::rowwise
