// A statistic summarises some values. none() summarises none, and merged_with() joins two. reduce.cuh defines
// over_lanes(), which joins those of each aligned run of `lanes` lanes, a power of two, and needs the whole warp.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cfloat>

#include "runtime/quick_math.h"

namespace ridgeline::gpu {

RIDGELINE_HOST_DEVICE float quick_exp(float x) { return quick_exp2(x * kLog2E); }

template <int kCount>
struct alignas(kCount * sizeof(float)) Sums {
  std::array<float, kCount> values;

  RIDGELINE_HOST_DEVICE static Sums none() { return {}; }

  RIDGELINE_HOST_DEVICE Sums merged_with(Sums other) const {
    for (int i = 0; i < kCount; ++i) other.values[i] += values[i];
    return other;
  }

  __device__ Sums over_lanes(int lanes) const;
};

// The online softmax's statistic: the sum of e^(x - peak). The peak is never -inf, so masked values give 0, not NaN.
struct alignas(8) ExpSum {
  float peak;
  float sum;

  RIDGELINE_HOST_DEVICE static ExpSum none() { return {-FLT_MAX, 0}; }

  RIDGELINE_HOST_DEVICE float sum_below(float higher_peak) const { return sum * quick_exp(peak - higher_peak); }

  RIDGELINE_HOST_DEVICE ExpSum merged_with(ExpSum other) const {
    const float top = fmaxf(peak, other.peak);
    return {top, sum_below(top) + other.sum_below(top)};
  }

  __device__ inline ExpSum over_lanes(int lanes) const;
};

// Sums about the mean, which unlike plain sums of squares survive a large one. With kPaired, each value has a partner.
template <bool kPaired>
struct Moments {
  float count;
  float mean;
  float squares;
  float partners;  // their sum,
  float products;  // and that of each times its value's distance from the mean

  RIDGELINE_HOST_DEVICE static Moments none() { return {}; }

  RIDGELINE_HOST_DEVICE Moments about(float other_mean) const {
    const float shift = mean - other_mean;
    return {count, other_mean, fmaf(count * shift, shift, squares), partners,
            kPaired ? fmaf(partners, shift, products) : 0};
  }

  RIDGELINE_HOST_DEVICE Moments merged_with(Moments other) const {
    const float all = count + other.count;
    const float common = mean + ((other.mean - mean) * (other.count / fmaxf(all, 1)));
    const Moments x = about(common);
    const Moments y = other.about(common);
    return {all, common, x.squares + y.squares, x.partners + y.partners, x.products + y.products};
  }

  __device__ Moments over_lanes(int lanes) const;
};

}  // namespace ridgeline::gpu
