// row_sum, and softmax with its backward pass.
#pragma once

#include "kernel/rowwise/formula.h"
#include "kernel/statistics.h"
#include "ops/rows/ops.h"

namespace ridgeline::rowwise {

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

  __device__ __forceinline__ void load(const Share& share) { share.load_masked(x_, kX); }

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

}  // namespace ridgeline::rowwise
