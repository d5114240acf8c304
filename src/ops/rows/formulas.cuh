// What each op computes, on one thread's share of a row. The skeleton calls, in this order:
//
//   load(share)          starts every load, and uses none
//   summarize(share)     returns the share's Statistic, and keeps what write() needs
//   write(share, total)  stores the results, given the whole row's Statistic
#pragma once

#include <type_traits>

#include "kernel/reduce.cuh"
#include "ops/rows/budget.h"
#include "ops/rows/column_sums.cuh"
#include "ops/rows/share.cuh"
#include "ops/rows/silu.h"

namespace ridgeline::ops::rows {

template <Op kFormulaOp, class T, class WeightType, Layout kLayout, int kSlots, RoleSet kRoles = kAnyRoles>
struct FormulaTraits {
  static constexpr Op kOp = kFormulaOp;
  using Weight = WeightType;
  using Share = rows::Share<T, kLayout, kSlots, kRoles>;
  using Values = typename Share::template Packed<T>;
  using Weights = typename Share::template Packed<Weight>;

  // What rms_norm_backward has registers to spare for: the next row, and its sums for dweight.
  static constexpr bool kLoadsAhead = kLayout != Layout::strided && kSlots <= kMostSlotsAhead;
  static constexpr bool kSumsInRegisters = kLoadsAhead && (sizeof(T) == 4 || kSlots == 1);

  // Whether it runs in 64 registers, so that an SM holds two of the largest blocks. Left alone, ptxas takes a few more.
  static constexpr bool kLight = [] {
    const bool unshifted = kLayout == Layout::aligned || (kLayout == Layout::peeled && sizeof(T) == 4);
    if (kOp == Op::rms_norm) return std::is_same_v<T, Weight> && (unshifted || kSlots <= 2);
    if (kOp == Op::swiglu_backward) return kLayout == Layout::aligned;
    if (!reduces(kOp) || kOp == Op::softmax_backward) return kLayout != Layout::strided;
    return kOp != Op::rms_norm_backward;
  }();
};

template <class Traits, Op = Traits::kOp>
class Formula;

struct WithoutStatistic {
  struct Statistic {};

  template <class Share>
  __device__ __forceinline__ static Statistic summarize(const Share& /*share*/) {
    return {};
  }
};

template <class Traits>
class Formula<Traits, Op::add> : public WithoutStatistic {
 public:
  using Share = typename Traits::Share;

  __device__ __forceinline__ void load(const Share& share) {
    share.load(x_, kX);
    share.load(y_, kAddend);
  }

  __device__ __forceinline__ void write(const Share& share, Statistic /*total*/) const {
    share.store(kOut, [&](int i) { return x_[i] + y_[i]; });
  }

 private:
  typename Traits::Values x_, y_;
};

template <class Traits>
class Formula<Traits, Op::swiglu> : public WithoutStatistic {
 public:
  using Share = typename Traits::Share;

  __device__ __forceinline__ void load(const Share& share) {
    share.load(gate_, kX);
    share.load(up_, kUp);
  }

  __device__ __forceinline__ void write(const Share& share, Statistic /*total*/) const {
    share.store(kOut, [&](int i) { return Silu(gate_[i]).value() * up_[i]; });
  }

 private:
  typename Traits::Values gate_, up_;
};

template <class Traits>
class Formula<Traits, Op::swiglu_backward> : public WithoutStatistic {
 public:
  using Share = typename Traits::Share;

  __device__ __forceinline__ void load(const Share& share) {
    share.load(gate_, kX);
    share.load(up_, kUp);
    share.load(dy_, kDy);
  }

  __device__ __forceinline__ void write(const Share& share, Statistic /*total*/) const {
    typename Share::Floats dgate, dup;
    Share::for_each([&](int i) {
      const Silu silu(gate_[i]);
      dgate[i] = dy_[i] * up_[i] * silu.slope();
      dup[i] = dy_[i] * silu.value();
    });
    share.store(kOut, [&](int i) { return dgate[i]; });
    share.store(kDup, [&](int i) { return dup[i]; });
  }

 private:
  typename Traits::Values gate_, up_, dy_;
};

// It serves rope_backward too.
template <class Traits>
class Formula<Traits, Op::rope> : public WithoutStatistic {
 public:
  using Share = typename Traits::Share;

  __device__ __forceinline__ void load(const Share& share) {
    const Share later = share.second_half();
    share.load(first_, kX);
    later.load(second_, kX);
    share.load(cos_[0], kCos);
    share.load(sin_[0], kSin);
    later.load_if(share.problem().angles_per_half, cos_[1], kCos);
    later.load_if(share.problem().angles_per_half, sin_[1], kSin);
  }

  __device__ __forceinline__ void write(const Share& share, Statistic /*total*/) const {
    const bool own = share.problem().angles_per_half;
    const Values second_cos = own ? cos_[1] : cos_[0];
    const Values second_sin = own ? sin_[1] : sin_[0];
    // The backward pass has the transposed matrix.
    const bool forward = share.problem().op == Op::rope;
    const auto upper = [&](int i) { return forward ? -sin_[0][i] : second_sin[i]; };
    const auto lower = [&](int i) { return forward ? second_sin[i] : -sin_[0][i]; };
    share.store(kOut, [&](int i) { return (first_[i] * cos_[0][i]) + (second_[i] * upper(i)); });
    share.second_half().store(kOut, [&](int i) { return (second_[i] * second_cos[i]) + (first_[i] * lower(i)); });
  }

 private:
  using Values = typename Traits::Values;

  Values first_, second_, cos_[2], sin_[2];
};

template <class Traits>
class Formula<Traits, Op::row_sum> {
 public:
  using Share = typename Traits::Share;
  using Statistic = gpu::Sums<1>;

  __device__ __forceinline__ void load(const Share& share) { share.load(x_, kX); }

  __device__ __forceinline__ Statistic summarize(const Share& /*share*/) const {
    float sum = 0;
    Share::for_each([&](int i) { sum += x_[i]; });
    return {sum};
  }

  __device__ __forceinline__ void write(const Share& share, Statistic total) const {
    share.store_total(total.values[0]);
  }

 private:
  typename Traits::Values x_;
};

// Each thread exponentiates below its own peak and rescales afterwards, so one exchange and one exp an element suffice.
template <class Traits>
class Formula<Traits, Op::softmax> {
 public:
  using Share = typename Traits::Share;
  using Statistic = gpu::ExpSum;

  __device__ __forceinline__ void load(const Share& share) {
    share.load(x_, kX, gpu::kMinusInfinities<typename Share::Element>);
  }

  __device__ __forceinline__ Statistic summarize(const Share& /*share*/) {
    Statistic mine = Statistic::none();
    Share::for_each([&](int i) {
      powers_[i] = x_[i];
      mine.peak = fmaxf(mine.peak, powers_[i]);
    });
    Share::for_each([&](int i) {
      powers_[i] = gpu::quick_exp(powers_[i] - mine.peak);
      mine.sum += powers_[i];
    });
    peak_ = mine.peak;
    return mine;
  }

  __device__ __forceinline__ void write(const Share& share, Statistic total) const {
    const float scale = gpu::quick_exp(peak_ - total.peak) * quick_reciprocal(total.sum);
    share.store(kOut, [&](int i) { return powers_[i] * scale; });
  }

 private:
  typename Traits::Values x_;
  typename Share::Floats powers_;
  float peak_;
};

template <class Traits>
class Formula<Traits, Op::softmax_backward> {
 public:
  using Share = typename Traits::Share;
  using Statistic = gpu::Sums<1>;

  __device__ __forceinline__ void load(const Share& share) {
    share.load(y_, kX);
    share.load(dy_, kDy);
  }

  __device__ __forceinline__ Statistic summarize(const Share& /*share*/) {
    float dot = 0;
    Share::for_each([&](int i) { dot += y_[i] * dy_[i]; });
    y_.forget_floats();
    dy_.forget_floats();
    return {dot};
  }

  __device__ __forceinline__ void write(const Share& share, Statistic total) const {
    share.store(kOut, [&](int i) { return y_[i] * (dy_[i] - total.values[0]); });
  }

 private:
  typename Traits::Values y_, dy_;
};

// z = x + residual, which both passes of rms_norm start from.
template <class Traits>
class NormInput {
 public:
  using Share = typename Traits::Share;

  __device__ __forceinline__ void load(const Share& share) {
    share.load(x_, kX);
    share.load_optional(residual_, kAddend);
  }

  __device__ __forceinline__ void add_into(typename Share::Floats& z, const Share& share) const {
    if (share.has(kAddend)) {
      Share::for_each([&](int i) { z[i] = x_[i] + residual_[i]; });
    } else {
      Share::for_each([&](int i) { z[i] = x_[i]; });
    }
  }

 private:
  typename Traits::Values x_, residual_;
};

__device__ __forceinline__ float inverse_rms(float squares, const Problem& problem) {
  return rsqrtf((squares * problem.inverse_columns) + problem.eps);
}

template <class Traits>
class Formula<Traits, Op::rms_norm> {
 public:
  using Share = typename Traits::Share;
  using Statistic = gpu::Sums<1>;

  __device__ __forceinline__ void load(const Share& share) {
    input_.load(share);
    share.load_weight(weight_);
  }

  __device__ __forceinline__ Statistic summarize(const Share& share) {
    input_.add_into(z_, share);
    float squares = 0;
    Share::for_each([&](int i) { squares += z_[i] * z_[i]; });
    return {squares};
  }

  __device__ __forceinline__ void write(const Share& share, Statistic total) const {
    const float scale = inverse_rms(total.values[0], share.problem());
    share.store(kOut, [&](int i) { return z_[i] * scale * weight_[i]; });
    if (share.has(kSum)) share.store(kSum, [&](int i) { return z_[i]; });
  }

 private:
  NormInput<Traits> input_;
  typename Traits::Weights weight_;
  typename Share::Floats z_;
};

template <class Traits>
class Formula<Traits, Op::rms_norm_backward> {
 public:
  using Share = typename Traits::Share;
  using Statistic = gpu::Sums<2>;

  // Brings to L2 whatever is not loaded a turn ahead.
  __device__ __forceinline__ static void prefetch(const Share& share) {
    if constexpr (!Traits::kLoadsAhead) {
      share.prefetch(kX);
      share.prefetch(kDy);
      if (share.has(kAddend)) share.prefetch(kAddend);
    }
    if (share.has(kSum)) share.prefetch(kSum);
  }

  __device__ __forceinline__ void load(const Share& share) {
    load_rows(share);
    share.load_weight(weight_);
  }

  __device__ __forceinline__ void set_weight(const typename Traits::Weights& weight) { weight_ = weight; }

  // It touches nothing that write() reads, so the next row's may come straight after summarize().
  __device__ __forceinline__ void load_rows(const Share& share) {
    input_.load(share);
    share.load(loaded_dy_, kDy);
  }

  __device__ __forceinline__ Statistic summarize(const Share& share) {
    input_.add_into(z_, share);
    dy_ = loaded_dy_;
    float squares = 0;
    float dot = 0;
    Share::for_each([&](int i) {
      squares += z_[i] * z_[i];
      dot += dy_[i] * weight_[i] * z_[i];
    });
    dy_.forget_floats();
    weight_.forget_floats();
    return {squares, dot};
  }

  // Calls added() between adding the row's terms to dweight and storing its dx.
  template <class Added>
  __device__ __forceinline__ void write(const Share& share, Statistic total, ColumnSums<Traits>& dweight,
                                        Added added) const {
    const auto [squares, dot] = total.values;
    const float scale = share.has_row() ? inverse_rms(squares, share.problem()) : 0;  // else inf, if eps is 0
    const float slope = dot * share.problem().inverse_columns * scale * scale * scale;
    // Both gradients start from dy * scale, which saves a multiplication an element.
    dweight.add([&](int i) { return dy_[i] * scale * z_[i]; });
    added();
    const auto dx = [&](int i) { return (dy_[i] * scale * weight_[i]) - (z_[i] * slope); };
    if (share.has(kSum)) {
      typename Traits::Values dsum;
      share.load(dsum, kSum);
      share.store(kOut, [&](int i) { return dx(i) + dsum[i]; });
    } else {
      share.store(kOut, dx);
    }
  }

 private:
  NormInput<Traits> input_;
  typename Traits::Values loaded_dy_, dy_;
  typename Traits::Weights weight_;
  typename Share::Floats z_;
};

}  // namespace ridgeline::ops::rows
