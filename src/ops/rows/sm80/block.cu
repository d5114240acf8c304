// Rows that a part of a warp, a warp or a block holds.
#include "ops/rows/dispatch.cuh"
#include "ops/rows/skeleton.cuh"

namespace ridgeline::ops::rows {
namespace {

struct TeamKernels {
  template <class Traits>
  static EntryPoint of() {
    constexpr bool kTakesTurns = Traits::kOp == Op::rms_norm_backward;
    return row_kernel<Traits, TeamExchange<typename Formula<Traits>::Statistic, /*kOwnBarrier=*/kTakesTurns>>;
  }
};

}  // namespace

EntryPoint block_kernel(const Problem& problem, int slots) {
  return Dispatch<TeamKernels, Strategy::block, Layout::aligned, Layout::peeled, Layout::strided>::by_op(problem,
                                                                                                         slots);
}

}  // namespace ridgeline::ops::rows
