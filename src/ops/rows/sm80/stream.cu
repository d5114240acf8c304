// Rows of any length, in two passes that each spread over the chip. The first leaves a few statistics a row in scratch
// memory; the second merges them, and reads the row again to write it.
#include "ops/rows/dispatch.cuh"

namespace ridgeline::ops::rows {
namespace {

// Part p of a row summarises its segments p, p + part_count and so on.
template <class Traits>
__global__ void __launch_bounds__(kMaxThreads, kBlocksPerSm<Traits>)
    summarize_parts(const __grid_constant__ Parameters parameters) {
  using Share = typename Traits::Share;
  using Statistic = typename Formula<Traits>::Statistic;
  static_assert(sizeof(Statistic) <= kMaxStatisticBytes);

  // Backwards, so that the second pass starts with what L2 still holds.
  const unsigned block = gridDim.x - 1 - blockIdx.x;
  const std::int64_t row = block / parameters.part_count;
  const int length = parameters.tiling.segment_columns(Share::kWidth);
  std::int64_t segment = block % parameters.part_count;
  wait_for_inputs(parameters);

  Statistic mine = Statistic::none();
  do {
    const Share share(parameters, row, segment);
    Formula<Traits> formula;
    formula.load(share);
    mine = mine.merged_with(formula.summarize(share));
    segment += parameters.part_count;
  } while (segment * length < parameters.problem.columns);

  const Statistic part = TeamExchange<Statistic>(parameters).total(row, [&] { return mine; });
  if (threadIdx.x == 0) static_cast<Statistic*>(parameters.parts)[block] = part;
}

// Each warp merges the row's parts for itself, so teams are whole warps.
template <class Statistic>
class PartExchange {
 public:
  static constexpr bool kSplitsRows = true;

  __device__ __forceinline__ explicit PartExchange(const Parameters& parameters) : parameters_(parameters) {}

  template <class Summarize>
  __device__ __forceinline__ Statistic total(std::int64_t row, Summarize summarize) const {
    constexpr int kBatch = sizeof(Statistic) > 8 ? 1 : 4;
    const int count = parameters_.part_count;
    const auto* parts = static_cast<const Statistic*>(parameters_.parts);
    const Statistic result =
        row < parameters_.problem.rows ? gpu::merge_all<kBatch>(parts + (row * count), count) : Statistic::none();
    summarize();
    return result;
  }

 private:
  const Parameters& parameters_;
};

struct FirstPassKernels {
  template <class Traits>
  static EntryPoint of() {
    return summarize_parts<Traits>;
  }
};

}  // namespace

EntryPoint first_pass_kernel(const Problem& problem, int slots) {
  return Dispatch<FirstPassKernels, Strategy::stream>::of(problem, slots);
}

EntryPoint second_pass_kernel(const Problem& problem, int slots) {
  return Dispatch<RowKernels<PartExchange>, Strategy::stream>::of(problem, slots);
}

}  // namespace ridgeline::ops::rows
