// Tensor cores keep only about 14 bits of an fp8 sum. So every few steps, and before weights much smaller than the
// last, a consumer adds its accumulators to fp32 ones in shared memory, and starts afresh.
#pragma once

#include "ops/attention/sm90/forward/tiles.h"
#include "ops/attention/sm90/pipelines.cuh"
#include "ops/attention/tiled/softmax.cuh"

namespace ridgeline::ops::attention::sm90::forward {

template <Tile kTile>
class PromotedAccumulator {
 public:
  using Accumulators = gpu::Accumulator<kTile.v_dim>;

  // Steps count down, and a work tile's first has no accumulators of its own yet.
  static __device__ __forceinline__ bool is_due(int step) {
    return kTile.fp8 && static_cast<unsigned>(step) % kPeriod == kPeriod - 1;
  }

  __device__ __forceinline__ void multiply(const Factors& factors) {
    for (int row = 0; row < 2; ++row) pending_[row] *= factors[row];
  }

  __device__ __forceinline__ void take(Accumulators& acc) {
    if (holds_) add_to(acc);
    holds_ = true;
#pragma unroll
    for (int i = 0; i < Accumulators::kValues; i += 4)
      vector(i) = {acc.values[i], acc.values[i + 1], acc.values[i + 2], acc.values[i + 3]};
    pending_ = {1, 1};
  }

  // At the end of a work tile.
  __device__ __forceinline__ void give_back(Accumulators& acc) {
    if (kTile.fp8 && holds_) add_to(acc);
    holds_ = false;
  }

 private:
  static constexpr int kPeriod = 8;

  static __device__ __forceinline__ float4& vector(int first_value) {
    auto* vectors = reinterpret_cast<float4*>(gpu::dynamic_shared_memory() + kTile.pipeline(kV).end());
    return vectors[(first_value / 4 * kTile.consumers * gpu::kWarpgroupThreads) + threadIdx.x - gpu::kWarpgroupThreads];
  }

  __device__ __forceinline__ void add_to(Accumulators& acc) const {
#pragma unroll
    for (int i = 0; i < Accumulators::kValues; i += 4) {
      const auto promoted = __builtin_bit_cast(std::array<float, 4>, float4(vector(i)));
#pragma unroll
      for (int j = 0; j < 4; ++j) acc.values[i + j] = fmaf(promoted[j], pending_[j / 2], acc.values[i + j]);
    }
    acc.pin();
  }

  Factors pending_ = {};  // what they have yet to be multiplied by
  bool holds_ = false;
};

}  // namespace ridgeline::ops::attention::sm90::forward
