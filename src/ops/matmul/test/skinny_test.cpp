// The skinny kernel's copies, without a card; and every way to run it, not only the one that the planner likes.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <vector>

#include "harness/rig.h"
#include "ops/matmul/check/workload.h"
#include "ops/matmul/lowering.h"
#include "ops/matmul/skinny/kernel.h"
#include "support/cards.h"
#include "support/draw.h"
#include "support/gpu.h"

namespace ridgeline::ops::matmul::skinny {
namespace {

using enum DType;
using workloads::Layout;
using workloads::MatmulSpec;

std::int64_t draw_extent() { return draw(1, std::int64_t{1} << draw(0, 12)); }

Lines draw_lines(int bytes, std::int64_t extent, std::int64_t k) {
  const bool along_k = one_in(2);
  const std::int64_t dense = bytes * (along_k ? k : extent);
  if (one_in(3)) return {bytes, along_k, true, round_up(dense, kChunkBytes)};
  return {bytes, along_k, false,
          *rc::gen::element(dense, dense, dense + (std::int64_t{3} * bytes), -dense, std::int64_t{0})};
}

// Copies a stage's worth of an operand whose every byte holds its own position.
void check_copy(const Staging& staging, const Lines& source, std::int64_t rows, std::int64_t depth) {
  constexpr std::int64_t kUnwritten = -(std::int64_t{1} << 40);
  const int shift = source.aligned ? 0 : source.element_bytes * static_cast<int>(draw(0, 15)) % kChunkBytes;
  const auto lines = static_cast<int>(source.along_k ? rows : depth);
  const auto length = static_cast<int>(source.element_bytes * (source.along_k ? depth : rows));
  const std::int64_t end = std::max<std::int64_t>((lines - 1) * source.stride, 0) + length;
  std::vector<std::int64_t> shared(static_cast<std::size_t>(staging.bytes), kUnwritten);
  const auto at = [&](int position) -> std::int64_t& { return shared.at(static_cast<std::size_t>(shift) + position); };

  bool sound = true;
  for (int thread = 0; thread < kThreads; ++thread) {
    const ChunkWalk walk(staging, source, shift, static_cast<int>(rows), thread);
    walk.for_each(staging, static_cast<int>(depth), walk.first_target, walk.first_source,
                  [&](int target, std::int64_t from, int bytes) {
                    sound &=
                        (shift + target) % kChunkBytes == 0 && (shift + from) % kChunkBytes == 0 && from + bytes <= end;
                    for (int i = 0; i < kChunkBytes; ++i) {
                      sound &= at(target + i) == kUnwritten;
                      at(target + i) = i < bytes ? from + i : kUnwritten + 1;
                    }
                  });
  }
  for (int line = 0; line < lines; ++line) {
    for (int i = 0; i < length; ++i) sound &= at((line * staging.pitch) + i) == (line * source.stride) + i;
  }
  RC_ASSERT(sound);
}

RC_GTEST_PROP(SkinnyPlan, FitsTheCardAndCopiesEachElementOnce, ()) {
  Shape shape{draw_extent(), draw_extent(), draw_extent()};
  const int bytes = *rc::gen::element(1, 2, 2, 4, 8);
  shape.a = draw_lines(bytes, shape.m, shape.k);
  shape.b = draw_lines(bytes, shape.n, shape.k);
  const DeviceFacts& card = cards()[static_cast<std::size_t>(draw(0, std::ssize(cards()) - 1))];
  const std::vector<Plan> plans = plans_for(shape, card);
  RC_ASSERT(!plans.empty());
  for (const Plan& plan : plans) {
    RC_ASSERT(plan.shared_bytes <= card.shared_bytes_per_block && plan.stage_depth % kStepDepth == 0);
    RC_ASSERT(ceil_div(shape.k, plan.split_depth) == plan.splits && plan.columns <= kThreads);
  }
  const Plan& plan = plans[static_cast<std::size_t>(draw(0, std::ssize(plans) - 1))];
  const std::int64_t depth = std::min<std::int64_t>(shape.k, plan.stage_depth);
  check_copy(plan.a, shape.a, std::min<std::int64_t>(shape.m, plan.rows), depth);
  check_copy(plan.b, shape.b, draw(1, std::min<std::int64_t>(shape.n, plan.columns)), draw(1, depth));
}

using GpuSkinny = GpuTest;

TEST_F(GpuSkinny, EveryPlanIsRight) {
  constexpr Device kCard = cuda_device(0);
  const Layout odd_columns{.column_major = true, .padding = 1, .misalignment = 3};
  for (const MatmulSpec& spec : {
           MatmulSpec{.m = 259, .n = 301, .k = 2500, .b_layout = odd_columns, .bias = fp32},
           {.m = 136, .n = 264, .k = 7, .a = bf16, .out = bf16, .a_layout = odd_columns},
           {.m = 3, .n = 5, .k = 20001, .out = fp32, .a_layout = odd_columns, .a_batch = {2, 1}, .b_batch = {3}},
           {.m = 19, .n = 301, .k = 1500, .a = fp32, .out = fp32, .b_layout = odd_columns},
           {.m = 4, .n = 259, .k = 1501, .a = fp64, .out = fp64, .a_layout = odd_columns, .bias = fp64},
           {.m = 17, .n = 263, .k = 3001, .a = int8, .out = int32, .a_layout = odd_columns},
           {.m = 1, .n = 272, .k = 3008, .a = e4m3, .b = e5m2, .b_layout = {.column_major = true}},
       }) {
    harness::Rig rig(kCard);
    workloads::MatmulWorkload workload(spec);
    workload.allocate(kCard);
    const workloads::MatmulCall call = workload.calls().front();
    const Problem problem = Lowering(call.out, call.a, call.b, call.options)[0];
    const std::vector<Plan> plans = plans_for(shape_of(problem).value_or(Shape{}), gpu::facts_of(kCard));
    EXPECT_GT(plans.size(), 1U);
    for (const Plan& plan : plans) {
      const auto run = [&](const Context& context) { run_plan(problem, plan, context); };
      EXPECT_EQ(rig.check_with_graph(workload, run).fault, "") << text_of(spec) << ": " << plan;
    }
  }
}

}  // namespace
}  // namespace ridgeline::ops::matmul::skinny
