// The ops that do not reduce, whose threads have nothing to tell each other.
#include "ops/rows/dispatch.cuh"

namespace ridgeline::ops::rows {
namespace {

template <class Statistic>
struct NoExchange {
  static constexpr bool kSplitsRows = true;

  __device__ __forceinline__ explicit NoExchange(const Parameters& /*parameters*/) {}

  template <class Summarize>
  __device__ __forceinline__ Statistic total(std::int64_t /*row*/, Summarize summarize) const {
    return summarize();
  }
};

}  // namespace

EntryPoint one_pass_kernel(const Problem& problem, int slots) {
  return Dispatch<RowKernels<NoExchange>, Strategy::stream, /*kReduces=*/false>::of(problem, slots);
}

}  // namespace ridgeline::ops::rows
