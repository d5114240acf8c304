// rms_norm, and layer_norm, which is the same about the row's mean.
#pragma once

#include "kernel/rowwise/formula.h"
#include "kernel/statistics.h"
#include "ops/rows/ops.h"

namespace ridgeline::rowwise {

// z = x + residual, which both passes start from.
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
  return inverse_sqrt((squares * problem.inverse_columns) + problem.eps);
}

// Distances are first taken from the share's own first value, which is near enough to its mean.
template <bool kPaired, class Share, class Partner>
__device__ __forceinline__ gpu::Moments<kPaired> moments_of(const Share& share, const typename Share::Floats& z,
                                                            Partner partner) {
  gpu::Moments<kPaired> sums{static_cast<float>(share.count()), 0, 0, 0, 0};
  Share::for_each([&](int i) {
    const float distance = z[i] - (share.fills(i) ? z[0] : 0);
    sums.mean += distance;
    sums.squares += distance * distance;
    if constexpr (kPaired) {
      sums.partners += partner(i);
      sums.products += partner(i) * distance;
    }
  });
  const float shift = sums.mean * quick_reciprocal(fmaxf(sums.count, 1));
  return {sums.count, z[0] + shift, sums.squares - (sums.mean * shift), sums.partners,
          kPaired ? sums.products - (sums.partners * shift) : 0};
}

template <class Traits, bool kCenters>
class Norm {
 public:
  using Share = typename Traits::Share;
  using Statistic = std::conditional_t<kCenters, gpu::Moments<false>, gpu::Sums<1>>;

  __device__ __forceinline__ void load(const Share& share) {
    input_.load(share);
    share.load_weight(weight_);
  }

  __device__ __forceinline__ Statistic summarize(const Share& share) {
    input_.add_into(z_, share);
    if constexpr (kCenters) {
      return moments_of<false>(share, z_, [](int) { return 0.0F; });
    } else {
      float squares = 0;
      Share::for_each([&](int i) { squares += z_[i] * z_[i]; });
      return {squares};
    }
  }

  __device__ __forceinline__ void write(const Share& share, Statistic total) const {
    const auto store_sum = [&] {
      if (share.has(kSum)) share.store(kSum, [&](int i) { return z_[i]; });
    };
    if constexpr (kCenters) {
      store_sum();
      const float scale = inverse_rms(total.squares, share.problem());
      typename Share::Floats weighted;
      Share::for_each([&](int i) { weighted[i] = (z_[i] - total.mean) * scale * weight_[i]; });
      typename Traits::Weights bias;  // only now, in the weight's registers
      share.load_bias(bias);
      share.store(kOut, [&](int i) { return weighted[i] + bias[i]; });
    } else {
      const float scale = inverse_rms(total.values[0], share.problem());
      share.store(kOut, [&](int i) { return z_[i] * scale * (weight_[i] + share.problem().weight_offset); });
      store_sum();
    }
  }

 private:
  NormInput<Traits> input_;
  typename Traits::Weights weight_;
  typename Share::Floats z_;
};

template <class Traits, bool kCenters>
class NormBackward {
 public:
  using Share = typename Traits::Share;
  using Statistic = std::conditional_t<kCenters, gpu::Moments<true>, gpu::Sums<2>>;

  // Brings to L2 whatever is not loaded a turn ahead.
  __device__ __forceinline__ static void prefetch(const Share& share) {
    if constexpr (!Traits::kLoadsAhead) prefetch_rows(share);
    if (share.has(kSum)) share.prefetch(kSum);
  }

  __device__ __forceinline__ static void prefetch_rows(const Share& share) {
    share.prefetch(kX);
    share.prefetch(kDy);
    if (share.has(kAddend)) share.prefetch(kAddend);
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
    Statistic mine{};
    if constexpr (kCenters) {
      mine = moments_of<true>(share, z_, [&](int i) { return dy_[i] * weight_[i]; });
    } else {
      Share::for_each([&](int i) {
        mine.values[0] += z_[i] * z_[i];
        mine.values[1] += weighted(share, dy_[i], i) * z_[i];
      });
    }
    dy_.forget_floats();
    weight_.forget_floats();
    return mine;
  }

  // Calls added() between adding the row's terms to the gradients and storing its dx.
  template <class Gradients, class Added>
  __device__ __forceinline__ void write(const Share& share, Statistic total, Gradients& gradients, Added added) const {
    const gpu::Moments<true> row = as_moments(total);
    const float scale = share.has_row() ? inverse_rms(row.squares, share.problem()) : 0;  // else inf, if eps is 0
    const float slope = row.products * share.problem().inverse_columns * scale * scale * scale;
    const float level = kCenters ? row.partners * share.problem().inverse_columns * scale : 0;
    // Both gradients start from dy * scale, which saves a multiplication an element.
    gradients[0].add([&](int i) { return dy_[i] * scale * (z_[i] - row.mean); });
    if constexpr (kCenters) gradients[1].add([&](int i) { return dy_[i]; });
    added();
    const auto dx = [&](int i) { return weighted(share, dy_[i] * scale, i) - level - ((z_[i] - row.mean) * slope); };
    if (share.has(kSum)) {
      typename Traits::Values dsum;
      share.load(dsum, kSum);
      share.store(kOut, [&](int i) { return dx(i) + dsum[i]; });
    } else {
      share.store(kOut, dx);
    }
  }

 private:
  __device__ __forceinline__ static gpu::Moments<true> as_moments(gpu::Moments<true> total) { return total; }
  __device__ __forceinline__ static gpu::Moments<true> as_moments(gpu::Sums<2> total) {
    return {0, 0, total.values[0], 0, total.values[1]};
  }

  // Adding the offset first would make ptxas keep every weight as a float from row to row.
  __device__ __forceinline__ float weighted(const Share& share, float value, int i) const {
    return kCenters || !Traits::kTakesOffset ? value * weight_[i]
                                             : fmaf(value, weight_[i], value * share.problem().weight_offset);
  }

  NormInput<Traits> input_;
  typename Traits::Values loaded_dy_, dy_;
  typename Traits::Weights weight_;
  typename Share::Floats z_;
};

template <class Traits>
class Formula<Traits, Op::rms_norm> : public Norm<Traits, false> {};
template <class Traits>
class Formula<Traits, Op::layer_norm> : public Norm<Traits, true> {};
template <class Traits>
class Formula<Traits, Op::rms_norm_backward> : public NormBackward<Traits, false> {};
template <class Traits>
class Formula<Traits, Op::layer_norm_backward> : public NormBackward<Traits, true> {};

}  // namespace ridgeline::rowwise
