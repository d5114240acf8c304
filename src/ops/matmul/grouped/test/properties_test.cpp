// Drawn groups against the fp64 reference, and Hopper's schedule without a card.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "ops/matmul/grouped/sm90/launch.h"
#include "support/cards.h"
#include "support/drawn_problems.h"
#include "support/gpu.h"

namespace ridgeline::workloads {
namespace {

void check_drawn_groups(Device device, std::int64_t longest) {
  check_drawn<GroupedWorkload>(device, Backend::automatic, Coverage::sampled, draw_grouped, longest);
}

TEST(GroupedProperties, AnyProblemIsRight) { check_drawn_groups(cpu_device(), 40); }

using GpuGroupedProperties = GpuTest;
TEST_F(GpuGroupedProperties, AnyProblemIsRight) { check_drawn_groups(cuda_device(0), 400); }

namespace grouped = ops::matmul::grouped;

RC_GTEST_PROP(GroupedSchedule, EvenSpansCoverTheirGroupInTheFewestTiles, ()) {
  const auto tile_rows = static_cast<int>(8 * draw(1, 32));
  const auto begin = static_cast<int>(draw(0, 1000));
  const auto size = static_cast<int>(draw(0, 3000));
  const grouped::EvenSpans spans({7, begin, begin + size}, tile_rows);
  RC_ASSERT(spans.count() == ceil_div(size, tile_rows));
  int next = begin;
  for (int i = 0; i < spans.count(); ++i) {
    const grouped::Span span = spans[i];
    const int units = ceil_div(span.end - span.begin, tile_rows / grouped::kUnitsOfATile);
    RC_ASSERT(span.group == 7 && span.begin == std::exchange(next, span.end));
    RC_ASSERT(units > 0 && units <= grouped::kUnitsOfATile);
    RC_ASSERT(units == spans.most_units() || units == spans.most_units() - 1);
  }
  RC_ASSERT(next == begin + size);
}

RC_GTEST_PROP(GroupedSchedule, APairHasOneSpanAndARaggedMapReachesOnlyItsRows, ()) {
  const bool along_k = one_in(2);
  const std::int64_t rows = draw(2, 3000);
  const std::int64_t groups = draw(1, 9);
  const std::int64_t n = 8 * draw(1, 150);
  const std::int64_t width = 8 * draw(1, 150);
  constexpr std::intptr_t kAddress = std::intptr_t{1} << 40;
  void* const data = reinterpret_cast<void*>(kAddress);
  const ops::matmul::Matrix a{data, width, 1, {0, 0}, DType::bf16};
  const ops::matmul::Matrix y{data, n, 1, {0, 0}, DType::bf16};
  const ops::matmul::Matrix b{data, n, 1, {n * width, 0}, DType::bf16};
  const grouped::Problem problem{along_k ? ops::matmul::Problem{width, n, rows, {groups, 1}, a.transposed(), y, b}
                                         : ops::matmul::Problem{rows, n, width, {groups, 1}, a, b, y},
                                 along_k, nullptr, 1};
  const auto index = static_cast<std::size_t>(draw(0, along_k ? std::ssize(grouped::kHopperTiles) - 1 : 0));
  const auto [ragged, shape, plan] = grouped::plan_for_hopper(problem, cards()[0], index).value();
  grouped::HopperParameters parameters{
      {}, {nullptr, nullptr, along_k ? 0 : grouped::hopper_tile(index).rows}, problem.rows()};
  parameters.dense.stages = plan.stages;
  const gemm::Schedule schedule = schedule_of(shape, plan);
  for (int i = 0; i < schedule.size(); ++i) {
    RC_ASSERT(parameters.spans.index_of(schedule.work_tile(i, 0)) ==
              parameters.spans.index_of(schedule.work_tile(i, plan.sharing.blocks() - 1)));
  }

  const auto begin = static_cast<int>(draw(0, rows - 1));
  const grouped::Span span{0, begin, static_cast<int>(draw(begin, rows))};
  const gemm::WorkTile tile = grouped::within(schedule.work_tile(0, 0), span, parameters, /*for_output=*/!along_k);
  const ops::matmul::Matrix mapped = along_k ? ragged.a.transposed() : ragged.out;
  const std::int64_t first = along_k ? std::max(tile.first_step, 0) : tile.row;
  const std::int64_t last = along_k ? tile.first_step + (64 * tile.steps) : rows;
  const std::int64_t offset = mapped.offset({tile.outer_batch, tile.inner_batch}, first, 0);
  RC_ASSERT(reinterpret_cast<std::intptr_t>(mapped.data) + (2 * offset) == kAddress + (begin * mapped.row_stride * 2));
  RC_ASSERT(last - first == span.end - span.begin && tile.inner_batch < ragged.batch.inner);
  for (void* const loaded : {ragged.a.data, ragged.b.data})
    RC_ASSERT(reinterpret_cast<std::intptr_t>(loaded) == kAddress);
  RC_ASSERT(plan.lead == 0 || tile.steps >= plan.stages);
  RC_ASSERT(plan.stages >= 2 || tile.steps == 1);
}

}  // namespace
}  // namespace ridgeline::workloads
