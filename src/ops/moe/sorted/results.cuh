// What becomes of a product's sums.
#pragma once

#include "kernel/fragment.cuh"
#include "ops/moe/sorted/passes.h"

namespace ridgeline::ops::moe {

// Of a pair of rows of weights.
struct alignas(16) PairTerms {
  float scales[2];
  float biases[2];

  // `pair` counts within the task's tile, and may lie past the weights' end.
  static __device__ __forceinline__ PairTerms of(const Matrices& weights, const Task& task, int pair) {
    pair = min((task.weight_tile * kTilePairs) + pair, weights.pairs() - 1);
    PairTerms terms{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      terms.scales[half] = weights.scales.at(task.expert, weights.row_of(pair, half), 1);
      terms.biases[half] = weights.bias.at(task.expert, weights.row_of(pair, half), 0);
    }
    return terms;
  }

  __device__ __forceinline__ float apply(int half, float sum) const { return fmaf(sum, scales[half], biases[half]); }
};

__device__ __forceinline__ float row_scale(const Activations& in, const Task& task, int row) {
  return in.row_scales != nullptr && row < task.rows ? in.row_scales[task.first_row + row] : 1;
}

// Calls write(finish), where finish(first, second) gives the bits that a token gets from a pair of rows of weights.
template <class Write>
__device__ __forceinline__ void with_finish(const Product& product, Write write) {
  const Swiglu& swiglu = product.swiglu;
  if (product.is_second()) {
    write([](float first, float second) { return gpu::pack_pair<DType::bf16>(first, second); });
  } else {
    write([&](float gate, float linear) { return __nv_bfloat16(activate(swiglu, gate, linear)); });
  }
}

}  // namespace ridgeline::ops::moe
