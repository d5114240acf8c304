// Rows that a part of a warp, a warp or a block holds.
#include "ops/rows/dispatch.cuh"

namespace ridgeline::ops::rows {
namespace {

struct TeamKernels {
  template <class Traits>
  static EntryPoint of() {
    constexpr bool kTakesTurns = Traits::kGradients > 0;
    return row_kernel<Traits, TeamExchange<typename Formula<Traits>::Statistic, /*kOwnBarrier=*/kTakesTurns>>;
  }
};

}  // namespace

EntryPoint block_kernel(const Problem& problem, int slots) {
  return Dispatch<TeamKernels, Strategy::block>::of(problem, slots);
}

}  // namespace ridgeline::ops::rows
