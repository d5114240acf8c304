// The shallow kernel's tiles, without a card; and each of its plans, at every place in a sector.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <set>

#include "harness/rig.h"
#include "ops/matmul/check/workload.h"
#include "ops/matmul/lowering.h"
#include "ops/matmul/shallow/kernel.h"
#include "support/cards.h"
#include "support/draw.h"
#include "support/gpu.h"

namespace ridgeline::ops::matmul::shallow {
namespace {

RC_GTEST_PROP(ShallowPlan, TilesTakeEachRowOnce, ()) {
  const std::int64_t m = draw(1, 2000);
  std::set<int> rows;
  for (int tile = 0; tile < row_tiles_of(m); ++tile) {
    for (int line = 0; line < kTileRows; ++line) RC_ASSERT(rows.insert(first_row_of(tile) + row_in_tile(line)).second);
  }
  RC_ASSERT(*rows.begin() == 0 && *rows.rbegin() + 1 == std::ssize(rows) && std::ssize(rows) >= m);
}

RC_GTEST_PROP(ShallowPlan, ShiftedTilesReachTheEndOfEveryRow, ()) {
  alignas(32) static std::array<std::uint16_t, kSectorElements> sector;
  const std::int64_t first = draw(0, 3) * (one_in(2) ? 4 : 5);
  const std::int64_t stride = draw(-40, 40) << draw(0, 4);
  const Problem problem{.m = kSectorElements,
                        .n = draw(8, 600),
                        .k = draw(1, 64),
                        .a = {.dtype = DType::bf16},
                        .out = {sector.data() + first, stride, 1, {0, 0}, DType::bf16}};
  const std::vector<Plan> plans = plans_for(problem, h100());
  RC_ASSERT(!plans.empty());
  for (const Plan& plan : plans) {
    for (std::int64_t row = 0; row < problem.m; ++row) {
      const std::int64_t shift = (first + (row * stride)) & (kSectorElements - 1);
      RC_ASSERT((std::int64_t{plan.column_tiles} * plan.columns) - shift >= problem.n);
    }
  }
}

using GpuShallow = GpuTest;

TEST_F(GpuShallow, EveryPlanIsRight) {
  constexpr Device kCard = cuda_device(0);
  harness::Rig rig(kCard);
  for (std::int64_t turn = 0; turn < 64; ++turn) {
    const DType dtype = turn % 3 == 0 ? DType::fp16 : DType::bf16;
    const workloads::MatmulSpec spec{.m = 1 + (turn * 37 % 300),
                                     .n = 8 + (turn * 29 % 280),
                                     .k = turn + 1,
                                     .a = dtype,
                                     .out = dtype,
                                     .a_layout = {.column_major = turn % 5 == 1},
                                     .b_layout = {.column_major = turn % 7 < 4},
                                     .out_layout = {.padding = turn % 3, .misalignment = turn % 16}};
    workloads::MatmulWorkload workload(spec);
    workload.allocate(kCard);
    const workloads::MatmulCall call = workload.calls().front();
    const Problem problem = Lowering(call.out, call.a, call.b, call.options)[0];
    const std::vector<Plan> plans = plans_for(problem, gpu::facts_of(kCard));
    EXPECT_GT(plans.size(), 1U);
    for (const Plan& plan : plans) {
      const auto run = [&](const Context& context) { run_plan(problem, plan, context); };
      EXPECT_EQ(rig.check_with_graph(workload, run).fault, "") << text_of(spec) << ": " << plan;
    }
  }
}

}  // namespace
}  // namespace ridgeline::ops::matmul::shallow
