// The ops that do not reduce, whose threads have nothing to tell each other.
#include "ops/rows/dispatch.cuh"
#include "ops/rows/skeleton.cuh"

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

template <Layout... kLayouts>
using OnePass = Dispatch<RowKernels<NoExchange>, Strategy::stream, kLayouts...>;

}  // namespace

EntryPoint one_pass_kernel(const Problem& problem, int slots) {
  using AnyLayout = OnePass<Layout::aligned, Layout::peeled, Layout::strided>;
  switch (problem.op) {
    case Op::add:
      return AnyLayout::by_dtype<Op::add>(problem, slots);
    case Op::swiglu:
      return AnyLayout::by_dtype<Op::swiglu>(problem, slots);
    case Op::swiglu_backward:
      return AnyLayout::by_dtype<Op::swiglu_backward>(problem, slots);
    default:
      return OnePass<Layout::aligned, Layout::strided>::by_dtype<Op::rope>(problem, slots);
  }
}

}  // namespace ridgeline::ops::rows
