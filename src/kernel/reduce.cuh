// Reductions over a warp. Their order is fixed, and every lane gets the same bits.
#pragma once

#include <array>

#include "kernel/statistics.h"
#include "kernel/warp.cuh"

namespace ridgeline::gpu {

constexpr unsigned kWholeWarp = 0xFFFFFFFFU;

// Calls step(offset) for each lane offset of a butterfly over `lanes` lanes.
template <class Step>
__device__ __forceinline__ void butterfly(int lanes, Step step) {
  if (lanes >= kWarpThreads) {  // the usual case, without a branch between steps
#pragma unroll
    for (int offset = 1; offset < kWarpThreads; offset *= 2) step(offset);
  } else {
#pragma unroll
    for (int offset = 1; offset < kWarpThreads / 2; offset *= 2) {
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

template <int kCount>
__device__ __forceinline__ Sums<kCount> Sums<kCount>::over_lanes(int lanes) const {
  Sums result = *this;
  butterfly(lanes, [&](int offset) {
#pragma unroll
    for (float& value : result.values) value += __shfl_xor_sync(kWholeWarp, value, offset);
  });
  return result;
}

__device__ __forceinline__ ExpSum ExpSum::over_lanes(int lanes) const {
  float top = peak;
  if (lanes >= kWarpThreads) {
    top = max_over_warp(top);
  } else {
    butterfly(lanes, [&](int offset) { top = fmaxf(top, __shfl_xor_sync(kWholeWarp, top, offset)); });
  }
  return {top, Sums<1>{sum_below(top)}.over_lanes(lanes).values[0]};
}

// The means are summed as distances from the first lane's, so that equal values have exactly their own as the mean.
template <bool kPaired>
__device__ __forceinline__ Moments<kPaired> Moments<kPaired>::over_lanes(int lanes) const {
  const float first = __shfl_sync(kWholeWarp, mean, 0, min(lanes, kWarpThreads));
  const auto [all, distances] = Sums<2>{count, count * (mean - first)}.over_lanes(lanes).values;
  const Moments own = about(fmaf(distances, quick_reciprocal(fmaxf(all, 1)), first));
  const auto sums = kPaired ? Sums<2>{own.partners, own.products}.over_lanes(lanes) : Sums<2>{};
  return {all, own.mean, Sums<1>{own.squares}.over_lanes(lanes).values[0], sums.values[0], sums.values[1]};
}

// Joins parts[0] to parts[count - 1]; a lane reads kBatch of them at a time. The whole warp must call it with the same
// arguments, in a block whose x extent is a multiple of 32.
template <int kBatch = 1, class Statistic>
__device__ __forceinline__ Statistic merge_all(const Statistic* parts, int count) {
  const auto part = [&](int i) { return i < count ? parts[i] : Statistic::none(); };
  const int lane = static_cast<int>(threadIdx.x % kWarpThreads);
  Statistic mine = part(lane);
  if (count > kWarpThreads) {
#pragma unroll 1
    for (int first = lane + kWarpThreads; first < count; first += kBatch * kWarpThreads) {
      std::array<Statistic, kBatch> batch;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) batch[i] = part(first + (i * kWarpThreads));
#pragma unroll
      for (const Statistic& other : batch) mine = mine.merged_with(other);
    }
  }
  return mine.over_lanes(kWarpThreads);
}

// Sums over up to 16 warps along x, which meet() at a barrier. Lane l takes sum l % 4, so that one shuffle serves all.
template <class Meet>
__device__ __forceinline__ Sums<4> sum_over_warps(Sums<4> mine, Sums<4>* of_warps, int warps, Meet meet) {
  const int lane = static_cast<int>(threadIdx.x % kWarpThreads);
  const auto keep_one = [&](float low, float high, int offset) {
    const bool upper = (lane & offset) != 0;
    return (upper ? high : low) + __shfl_xor_sync(kWholeWarp, upper ? low : high, offset);
  };
  const auto over_warp = [](float sum) {
#pragma unroll
    for (int offset = 4; offset < kWarpThreads; offset *= 2) sum += __shfl_xor_sync(kWholeWarp, sum, offset);
    return sum;
  };
  const float first = keep_one(mine.values[0], mine.values[1], 1);
  const float second = keep_one(mine.values[2], mine.values[3], 1);
  const float of_warp = over_warp(keep_one(first, second, 2));
  auto* const sums = reinterpret_cast<float*>(of_warps);
  if (lane < 4) sums[(threadIdx.x / kWarpThreads * 4) + lane] = of_warp;
  meet();
  const auto sum_at = [&](int i) { return i < 4 * warps ? sums[i] : 0; };
  const float of_all = over_warp(sum_at(lane) + sum_at(lane + kWarpThreads));
  const auto total = [&](int i) { return __shfl_sync(kWholeWarp, of_all, i); };
  return {total(0), total(1), total(2), total(3)};
}

}  // namespace ridgeline::gpu
