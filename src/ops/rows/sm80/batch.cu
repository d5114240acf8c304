// rms_norm_backward where a block holds all of its rows at once, so that it waits for memory only once.
#include "ops/rows/dispatch.cuh"

namespace ridgeline::ops::rows {
namespace {

using Pair = std::array<gpu::Sums<2>, 2>;  // two rows' statistics

__device__ __forceinline__ Pair over_block(const Pair& mine, gpu::Sums<4>* of_warps) {
  return __builtin_bit_cast(
      Pair, gpu::sum_over_warps(__builtin_bit_cast(gpu::Sums<4>, mine), of_warps, kMaxWarps, [] { __syncthreads(); }));
}

template <class Traits>
__global__ void __launch_bounds__(kMaxThreads, 1) rows_at_once(const __grid_constant__ Parameters parameters) {
  using Share = typename Traits::Share;
  const int group = static_cast<int>(blockIdx.x);
  const int step = parameters.tiling.groups;
  Share first(parameters, group, 0);
  first.keep_addresses();
  static_assert(kBatchRows == 4);
  const std::array shares{first, first.stepped(step), first.stepped(2 * step), first.stepped(3 * step)};
  std::array<ColumnSums<Traits>, 1> gradients{ColumnSums<Traits>(parameters, 0)};
  wait_for_inputs(parameters);

  std::array<Formula<Traits>, kBatchRows> formulas;
  typename Traits::Weights weight;
  first.load_columns(weight, parameters.problem.weight, [&] {
#pragma unroll
    for (int row = 0; row < kBatchRows; ++row) formulas[row].load_rows(shares[row]);
    return __syncthreads_or(0);  // without it ptxas puts most loads off until the first ones have been used
  });
#pragma unroll
  for (Formula<Traits>& formula : formulas) formula.set_weight(weight);

  // Two rows to a barrier: the first pair is computed while the second arrives.
  __shared__ gpu::Sums<4> of_warps[kBatchRows / 2][kMaxWarps];
#pragma unroll
  for (int pair = 0; pair < kBatchRows; pair += 2) {
    const Pair mine{formulas[pair].summarize(shares[pair]), formulas[pair + 1].summarize(shares[pair + 1])};
    const Pair totals = over_block(mine, of_warps[pair / 2]);
#pragma unroll
    for (int row = pair; row < pair + 2; ++row) {
      formulas[row].write(shares[row], totals[row - pair], gradients, [&] {
        // The last row's dx hides the sums' way to memory.
        if (row == kBatchRows - 1) gradients[0].write_by_warps(first.span(), group);
      });
    }
  }
}

template <class T, RoleSet kOptional>
EntryPoint kernel_with() {
  constexpr RoleSet kRoles = role_bit(kX) | role_bit(kOut) | role_bit(kDy) | kOptional;
  return rows_at_once<FormulaTraits<Op::rms_norm_backward, T, T, Layout::peeled, batch_slots(sizeof(T)), kRoles>>;
}

template <class T>
EntryPoint kernel_for(const Problem& problem) {
  if constexpr (batch_holds_residual(sizeof(T))) {
    if (problem.data[kAddend] != nullptr) return kernel_with<T, role_bit(kAddend)>();
  }
  return kernel_with<T, 0>();
}

}  // namespace

EntryPoint batch_kernel(const Problem& problem) {
  if (problem.dtype == DType::fp16) return kernel_for<__half>(problem);
  if (problem.dtype == DType::bf16) return kernel_for<__nv_bfloat16>(problem);
  return kernel_for<float>(problem);
}

}  // namespace ridgeline::ops::rows
