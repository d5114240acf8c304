#include "ops/matmul/shallow/plan.h"

#include <algorithm>
#include <numeric>

#include "ops/matmul/shallow/cost.h"
#include "runtime/elements.h"

namespace ridgeline::ops::matmul::shallow {
namespace {

constexpr std::int64_t kMaxExtent = std::int64_t{1} << 30;

// The largest power of two, up to a sector's elements, that each row starts on a multiple of.
int alignment_of(const Matrix& matrix) {
  const std::int64_t starts = (reinterpret_cast<std::intptr_t>(matrix.data) / 2) | matrix.row_stride |
                              matrix.batch_stride.inner | matrix.batch_stride.outer;
  return static_cast<int>(std::gcd(starts, kSectorElements));
}

bool is_in_vectors(const Matrix& matrix, std::int64_t k) {
  return matrix.column_stride == 1 && k % 8 == 0 && alignment_of(matrix) >= 8;
}

bool can_run(const Problem& problem) {
  return is_half(problem.a.dtype) && problem.out.dtype == problem.a.dtype && problem.epilogue.is_empty() &&
         problem.k > 0 && problem.k <= std::int64_t{kMaxSteps} * kStepDepth && problem.out.column_stride == 1 &&
         problem.n >= 8 && std::max(problem.m, problem.n) <= kMaxExtent;
}

}  // namespace

Shape shape_of(const Problem& problem) {
  return {.m = problem.m,
          .n = problem.n,
          .k = problem.k,
          .batches = problem.batch.count(),
          .largest_shift = kSectorElements - alignment_of(problem.out),
          .a_in_vectors = is_in_vectors(problem.a, problem.k),
          .b_in_vectors = is_in_vectors(problem.b.transposed(), problem.k)};
}

std::ostream& operator<<(std::ostream& stream, const Plan& plan) {
  return stream << "tile " << kTileRows << 'x' << plan.columns;
}

std::vector<Plan> plans_for(const Problem& problem, const DeviceFacts& device) {
  std::vector<Plan> plans;
  if (!can_run(problem)) return plans;
  const Shape shape = shape_of(problem);
  for (int columns = kGroupColumns; columns <= kMaxColumns; columns += kGroupColumns) {
    const std::int64_t column_tiles = ceil_div(shape.n + shape.largest_shift, columns);
    const std::int64_t tiles = column_tiles * row_tiles_of(shape.m);
    if (tiles > kMaxExtent / shape.batches) continue;
    Plan& plan =
        plans.emplace_back(Plan{columns, static_cast<int>(column_tiles), static_cast<int>(tiles * shape.batches)});
    plan.prefetches = plan.blocks <= device.sm_count;  // with more, the hints cost more than they gain
    plan.clocks = estimated_clocks(shape, plan, device);
  }
  std::ranges::sort(plans, {}, &Plan::clocks);
  return plans;
}

}  // namespace ridgeline::ops::matmul::shallow
