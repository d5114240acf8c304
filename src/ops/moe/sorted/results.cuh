// What becomes of a GEMM's sums.
#pragma once

#include "kernel/epilogue/steps.cuh"
#include "kernel/fragment.cuh"
#include "ops/moe/sorted/passes.h"

namespace ridgeline::ops::moe {

// Of a pair of rows of weights.
struct alignas(16) PairTerms {
  float scales[2];
  float biases[2];

  // `pair` counts within the work tile, and may lie past the weights' end.
  static __device__ __forceinline__ PairTerms of(const Matrices& weights, const GroupedTile& work_tile, int pair) {
    pair = min((work_tile.column_tile * kTilePairs) + pair, weights.pairs() - 1);
    PairTerms terms{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      terms.scales[half] = weights.scales.at(work_tile.group, weights.row_of(pair, half), 1);
      terms.biases[half] = weights.bias.at(work_tile.group, weights.row_of(pair, half), 0);
    }
    return terms;
  }

  // What a row gets from the pair, given its accumulator for each `half`.
  template <class Finish, class Value>
  __device__ __forceinline__ auto result(Finish finish, float row_scale, Value acc) const {
    const auto steps = chain(scale_rows([=](int) { return row_scale; }), scale_and_bias_columns(scales, biases));
    return finish(steps(acc(0), 0, 0), steps(acc(1), 0, 1));
  }
};

__device__ __forceinline__ float row_scale(const Activations& in, const GroupedTile& work_tile, int row) {
  return in.row_scales != nullptr && row < work_tile.rows ? in.row_scales[work_tile.first_row + row] : 1;
}

// Calls write(finish), where finish(first, second) gives the bits that a token gets from a pair of rows of weights.
template <class Write>
__device__ __forceinline__ void with_finish(const Gemm& gemm, Write write) {
  const Swiglu& swiglu = gemm.swiglu;
  if (!gemm.is_gated()) {
    write([](float first, float second) { return gpu::pack_pair<DType::bf16>(first, second); });
  } else {
    write([&](float gate, float linear) { return __nv_bfloat16(apply_gate(swiglu, gate, linear)); });
  }
}

}  // namespace ridgeline::ops::moe
