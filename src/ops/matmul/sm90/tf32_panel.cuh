// wgmma reads tf32 from shared memory only along k. A row-major b reaches it through registers instead.
#pragma once

#include "kernel/arch/sm90/wgmma_precisions.cuh"
#include "ops/matmul/sm90/tiles.h"

namespace ridgeline::ops::matmul::sm90 {

// A thread's share of one panel of a stage: two boxes of 32 columns, with a swizzled line for each k.
class Tf32Panel {
 public:
  static constexpr int kDepth = kLineBytes / sizeof(float);
  using Operand = gpu::RegisterOperand<DType::fp32, kDepth>;

  // `warp` counts over all consumers, whose panels follow each other from `start` in a stage.
  __device__ __forceinline__ Tf32Panel(unsigned start, int warp) : swapped_(gpu::lane_index() % 2 != 0) {
    const int lane = gpu::lane_index();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int column = (16 * (warp % 2)) + (lane / 4) + (8 * (i % 2));
      const int k = (lane % 4) + (4 * ((i / 2) ^ (lane % 2)));
      offsets_[i] =
          static_cast<int>(start) + (warp / 2 * kDepth * kLineBytes) + (k * kLineBytes) + ((4 * column) ^ (16 * k));
    }
  }

  __device__ __forceinline__ void load(const std::byte* stage) {
#pragma unroll
    for (int i = 0; i < Operand::kWords; ++i) {
      words_[i] = *reinterpret_cast<const std::uint32_t*>(stage + offsets_[i % 4] + (i / 4 * 8 * kLineBytes));
    }
  }

  __device__ __forceinline__ void move_into(Operand& operand) const {
#pragma unroll
    for (int i = 0; i < Operand::kWords; ++i) operand.set(i, swapped_ ? words_[i ^ 2] : words_[i]);
  }

 private:
  bool swapped_;  // odd lanes read their two values of k in the other order, so that no two lanes share a bank
  int offsets_[4];
  std::uint32_t words_[Operand::kWords];
};

}  // namespace ridgeline::ops::matmul::sm90
