// Reductions over a warp. Their order is fixed, and every lane gets the same bits.
//
// A statistic summarises some values. none() summarises none, merged_with() joins two, and over_lanes() joins
// those of each aligned run of `lanes` lanes, a power of two. The whole warp must call over_lanes() together.
#pragma once

#include <array>
#include <cfloat>

#include "runtime/quick_math.h"

namespace ridgeline::gpu {

constexpr int kWarpLanes = 32;
constexpr unsigned kWholeWarp = 0xFFFFFFFFU;

// Calls step(offset) for each lane offset of a butterfly over `lanes` lanes.
template <class Step>
__device__ __forceinline__ void butterfly(int lanes, Step step) {
  if (lanes >= kWarpLanes) {  // the usual case, without a branch between steps
#pragma unroll
    for (int offset = 1; offset < kWarpLanes; offset *= 2) step(offset);
  } else {
#pragma unroll
    for (int offset = 1; offset < kWarpLanes / 2; offset *= 2) {
      if (offset < lanes) step(offset);
    }
  }
}

// One instruction rather than five shuffles, but only for integers. A float's bits sort as the float does, once those
// below a minus sign are flipped.
__device__ __forceinline__ float max_over_warp(float value) {
  const auto flip = [](int bits) { return bits ^ ((bits >> 31) & 0x7FFFFFFF); };
  return __int_as_float(flip(__reduce_max_sync(kWholeWarp, flip(__float_as_int(value)))));
}

__device__ __forceinline__ float quick_exp(float x) { return quick_exp2(x * kLog2E); }

template <int kCount>
struct alignas(kCount * sizeof(float)) Sums {
  std::array<float, kCount> values;

  __device__ __forceinline__ static Sums none() { return {}; }

  __device__ __forceinline__ Sums merged_with(Sums other) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) other.values[i] += values[i];
    return other;
  }

  __device__ __forceinline__ Sums over_lanes(int lanes) const {
    Sums result = *this;
    butterfly(lanes, [&](int offset) {
#pragma unroll
      for (float& value : result.values) value += __shfl_xor_sync(kWholeWarp, value, offset);
    });
    return result;
  }
};

// The online softmax's statistic: the sum of e^(x - peak). The peak is never -inf, so masked values give 0, not NaN.
struct alignas(8) ExpSum {
  float peak;
  float sum;

  __device__ __forceinline__ static ExpSum none() { return {-FLT_MAX, 0}; }

  __device__ __forceinline__ float sum_below(float higher_peak) const { return sum * quick_exp(peak - higher_peak); }

  __device__ __forceinline__ ExpSum merged_with(ExpSum other) const {
    const float top = fmaxf(peak, other.peak);
    return {top, sum_below(top) + other.sum_below(top)};
  }

  __device__ __forceinline__ ExpSum over_lanes(int lanes) const {
    float top = peak;
    if (lanes >= kWarpLanes) {
      top = max_over_warp(top);
    } else {
      butterfly(lanes, [&](int offset) { top = fmaxf(top, __shfl_xor_sync(kWholeWarp, top, offset)); });
    }
    return {top, Sums<1>{sum_below(top)}.over_lanes(lanes).values[0]};
  }
};

// Joins parts[0] to parts[count - 1]; a lane reads kBatch of them at a time. The whole warp must call it with the same
// arguments, in a block whose x extent is a multiple of 32.
template <int kBatch = 1, class Statistic>
__device__ __forceinline__ Statistic merge_all(const Statistic* parts, int count) {
  const auto part = [&](int i) { return i < count ? parts[i] : Statistic::none(); };
  const int lane = static_cast<int>(threadIdx.x % kWarpLanes);
  Statistic mine = part(lane);
  if (count > kWarpLanes) {
#pragma unroll 1
    for (int first = lane + kWarpLanes; first < count; first += kBatch * kWarpLanes) {
      std::array<Statistic, kBatch> batch;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) batch[i] = part(first + (i * kWarpLanes));
#pragma unroll
      for (const Statistic& other : batch) mine = mine.merged_with(other);
    }
  }
  return mine.over_lanes(kWarpLanes);
}

}  // namespace ridgeline::gpu
