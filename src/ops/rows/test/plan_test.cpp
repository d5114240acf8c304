// Walks each plan's threads as the kernels do, for cards that this machine need not have.
#include "ops/rows/plan.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <sstream>

#include "ops/rows/kernels.h"
#include "ops/rows/test/problem_on.h"
#include "support/cards.h"
#include "support/draw.h"

namespace ridgeline::ops::rows {
namespace {

using enum DType;

std::vector<Plan> plans_for(const Problem& problem, const DeviceFacts& device) {
  std::vector<Plan> plans;
  for (const Strategy strategy : {Strategy::warp, Strategy::block, Strategy::cluster, Strategy::stream}) {
    if (!reduces(problem.op) && strategy != Strategy::stream) continue;
    if (strategy == Strategy::cluster && !(device.runs(Backend::sm90) && facts_of(problem.op).any_shape)) continue;
    const Objection objection = why_not(strategy, problem, device);
    if (!objection || objection.only_slower) plans.push_back(make_plan(strategy, problem, device));
  }
  return plans;
}

// Sizes that are spread over their number of digits.
std::int64_t any_size(int most_bits) { return draw(1, std::int64_t{1} << draw(0, most_bits)); }

Problem any_problem(int row_bits, int column_bits, int element_bits) {
  const DType dtype = *rc::gen::element(fp16, fp32);
  const std::int64_t columns = any_size(column_bits) * *rc::gen::element(1, 8);
  const std::int64_t rows = any_size(std::clamp(element_bits - static_cast<int>(std::log2(columns)), 0, row_bits));
  const std::int64_t step = *rc::gen::element(1, 1, 1, 2);
  const std::int64_t pitch = (columns * step) + *rc::gen::element(0, 0, 2, 4, 7);
  const TensorView x = unbacked(dtype, {rows, columns}, {pitch, step}, *rc::gen::element(0, 0, 0, 1, 6));
  return problem_on(kOps.at(*rc::gen::inRange<std::size_t>(0, kOps.size())).op, x, *rc::gen::element(dtype, fp32));
}

void check_limits(const Problem& problem, const Plan& plan, const Tiling& tiling) {
  const int threads = tiling.team * tiling.teams;
  RC_ASSERT(threads <= kMaxThreads && threads % 32 == 0);
  RC_ASSERT(tiling.team % 32 == 0 || std::has_single_bit(static_cast<unsigned>(tiling.team)));
  const Budget budget = budget_of(problem, plan.strategy, plan.layout);
  RC_ASSERT(std::has_single_bit(static_cast<unsigned>(tiling.slots)));
  RC_ASSERT(tiling.slots >= budget.fewest_slots && tiling.slots <= budget.most_slots);
  RC_ASSERT(tiling.blocks() >= 1 && tiling.blocks() <= std::numeric_limits<int>::max());
  if (problem.layout == Layout::peeled) RC_ASSERT(tiling.team >= kMaxLooseColumns);
}

RC_GTEST_PROP(RowPlans, StayWithinEachCardsLimits, ()) {
  for (int repeat = 0; repeat < 10; ++repeat) {
    const Problem problem = any_problem(32, 30, 34);
    for (const DeviceFacts& device : cards()) {
      const std::vector<Plan> plans = plans_for(problem, device);
      RC_ASSERT(!plans.empty());
      for (const Plan& plan : plans) {
        check_limits(problem, plan, plan.tiling);
        RC_ASSERT(plan.shared_bytes + 8192 <= device.shared_bytes_per_block);
        if (facts_of(problem.op).gradients > 0) {
          // Share::stepped counts the step in 32 bits, times an element's bytes.
          RC_ASSERT(std::int64_t{plan.tiling.groups} * plan.tiling.teams < (1 << 29));
          // Past 8 groups, add_groups has 32-bit offsets.
          RC_ASSERT(plan.tiling.groups <= 8 || plan.tiling.groups * GroupSumLayout(problem).pitch < (1 << 26));
        }
        if (plan.strategy == Strategy::cluster) {
          RC_ASSERT(plan.tiling.teams == 1 && plan.tiling.team % 32 == 0);
          RC_ASSERT(plan.tiling.segments <= (device.name == "H20" ? 8 : kMaxClusterBlocks));
        } else if (plan.has_first_pass) {
          check_limits(problem, plan, plan.first_pass);
          RC_ASSERT(plan.first_pass.team % 32 == 0 && plan.tiling.team % 32 == 0);
        }
      }
    }
  }
}

// Counts how often each element is held.
class Census {
 public:
  Census(const Problem& problem, const Plan& plan)
      : problem_(problem),
        layout_(plan.layout),
        width_(width_of(plan.layout, size_of(problem.dtype))),
        counts_(static_cast<std::size_t>(problem.rows * problem.columns)) {}

  Body body(std::int64_t row) const { return body_of(problem_, layout_, width_, row); }
  int width() const { return width_; }
  bool each_once() const { return std::ranges::count(counts_, 1) == std::ssize(counts_); }

  void add_team(const Tiling& tiling, Body body, std::int64_t row, std::int64_t segment) {
    for (int thread = 0; thread < tiling.team; ++thread) {
      const Span span = span_of(problem_, tiling, body, width_, segment, thread);
      for (int slot = 0; span.has(slot); ++slot) {
        if (slot >= tiling.slots) RC_FAIL("a thread has too many slots");
        add_access(row, span.first + (std::int64_t{slot} * span.step));
      }
      if (span.has_loose) add(row, span.first + span.loose);
    }
  }

 private:
  void add_access(std::int64_t row, std::int64_t column) {
    const std::int64_t first = reinterpret_cast<std::intptr_t>(problem_.data[kX]) / size_of(problem_.dtype);
    if ((first + problem_.offsets_of(row)[kX] + column) % width_ != 0) RC_FAIL("a vector is misaligned");
    if (round_up(column + width_, width_) > problem_.columns) RC_FAIL("its weights' vectors pass the weight's end");
    for (int i = 0; i < width_; ++i) add(row, column + i);
  }

  void add(std::int64_t row, std::int64_t column) {
    if (column < 0 || column >= problem_.columns) RC_FAIL("a column is outside the row");
    ++counts_[static_cast<std::size_t>((row * problem_.columns) + column)];
  }

  const Problem& problem_;
  Layout layout_;
  int width_;
  std::vector<std::uint8_t> counts_;
};

void check_main_pass(const Problem& problem, const Plan& plan) {
  Census census(problem, plan);
  const Tiling& tiling = plan.tiling;
  const GroupSumLayout sums(problem);
  const bool keeps_sums = facts_of(problem.op).gradients > 0;
  for (int block = 0; block < tiling.blocks(); ++block) {
    const int group = block / tiling.segments;
    for (int team = 0; team < tiling.teams; ++team) {
      std::int64_t row = tiling.first_row(group, team);
      const Body body = census.body(row);
      // A block writes its sums for dweight in vectors.
      if (keeps_sums) RC_ASSERT((sums.origin + (group * sums.pitch) + body.begin) % std::min(census.width(), 4) == 0);
      if (keeps_sums) RC_ASSERT(body.begin == census.body(tiling.first_row(group, 0)).begin);
      for (; row < problem.rows; row = keeps_sums ? row + tiling.row_step() : problem.rows) {
        census.add_team(tiling, body, row, block % tiling.segments);
      }
    }
  }
  RC_ASSERT(census.each_once());
}

void check_first_pass(const Problem& problem, const Plan& plan) {
  Census census(problem, plan);
  const Tiling& tiling = plan.first_pass;
  for (int block = 0; block < tiling.blocks(); ++block) {
    const std::int64_t row = block / tiling.segments;
    std::int64_t segment = block % tiling.segments;
    for (; segment * tiling.segment_columns(census.width()) < problem.columns; segment += tiling.segments) {
      census.add_team(tiling, census.body(row), row, segment);
    }
  }
  RC_ASSERT(census.each_once());
}

RC_GTEST_PROP(RowPlans, HoldEachElementOnce, ()) {
  for (int repeat = 0; repeat < 4; ++repeat) {
    const Problem problem = any_problem(13, 16, 18);
    for (const Plan& plan : plans_for(problem, *rc::gen::elementOf(cards()))) {
      if (plan.has_first_pass) check_first_pass(problem, plan);
      if (!plan.has_first_pass || problem.op != Op::row_sum) check_main_pass(problem, plan);
    }
  }
}

std::string kernel_for(std::int64_t rows, std::int64_t columns, const DeviceFacts& device) {
  const Problem problem = problem_on(Op::softmax, unbacked(fp16, {rows, columns}), fp16);
  return choose_kernel("softmax", kernels(Op::softmax), problem, {Context{}, device}).id.name;
}

TEST(RowPlans, TheStrategyFollowsLengthAndCount) {
  EXPECT_EQ(kernel_for(3, 100, h100()), "sm80_warp");
  EXPECT_EQ(kernel_for(100000, 1000, h100()), "sm80_warp");
  EXPECT_EQ(kernel_for(3, 1000, h100()), "sm80_block");
  EXPECT_EQ(kernel_for(1000, 16000, h100()), "sm80_block");
  EXPECT_EQ(kernel_for(3, 16000, h100()), "sm90_cluster");
  EXPECT_EQ(kernel_for(1000, 200000, h100()), "sm90_cluster");
  EXPECT_EQ(kernel_for(3, 1000000, h100()), "sm80_stream");
  EXPECT_EQ(kernel_for(1000, 200000, cards().back()), "sm80_stream");
}

std::string plan_for(Strategy strategy, Op op, DType dtype, std::int64_t rows, std::int64_t columns) {
  std::ostringstream text;
  text << make_plan(strategy, problem_on(op, unbacked(dtype, {rows, columns}), dtype), h100());
  return text.str();
}

TEST(RowPlans, RowsThatTakeTurnsGetSlotsThatLoadAhead) {
  const auto plan = [](std::int64_t rows, std::int64_t columns) {
    return plan_for(Strategy::block, Op::rms_norm_backward, fp32, rows, columns);
  };
  EXPECT_EQ(plan(256, 4096), "aligned 1x256x4");  // all on the card at once
  EXPECT_EQ(plan(1024, 4096), "aligned 1x512x2");
  EXPECT_EQ(plan(1024, 4097), "peeled 1x512x2");
  EXPECT_EQ(plan(512, 2560), "aligned 1x160x4");  // a team of 320 would have an SM to itself
}

Problem backward_on(DType dtype, std::int64_t rows, std::int64_t columns) {
  return problem_on(Op::rms_norm_backward, unbacked(dtype, {rows, columns}), dtype);
}

bool is_batched(const Problem& problem) { return make_plan(Strategy::block, problem, h100()).batched; }

TEST(RowPlans, ThreeOrFourRowsAnSmAreBatched) {
  EXPECT_EQ(plan_for(Strategy::block, Op::rms_norm_backward, fp16, 512, 4097), "peeled 1x512x1 batched");
  EXPECT_EQ(plan_for(Strategy::block, Op::rms_norm_backward, fp32, 528, 4096), "peeled 1x512x2 batched");
  EXPECT_TRUE(is_batched(backward_on(bf16, 265, 4096)));
  EXPECT_FALSE(is_batched(backward_on(bf16, 264, 4096)));
  EXPECT_FALSE(is_batched(backward_on(fp16, 529, 4096)));
  EXPECT_FALSE(is_batched(backward_on(fp16, 513, 4097)));  // odd rows come in a multiple of 8 groups
  EXPECT_FALSE(is_batched(backward_on(fp16, 512, 3072)));
  EXPECT_FALSE(is_batched(backward_on(fp16, 512, 4104)));
}

TEST(RowPlans, OperandsThatABatchCannotHoldTakeTurns) {
  const auto with = [](Role role, DType dtype) {
    Problem problem = backward_on(dtype, 512, 4097);
    problem.data[role] = problem.data[kX];
    return problem;
  };
  EXPECT_TRUE(is_batched(with(kAddend, fp16)));
  EXPECT_FALSE(is_batched(with(kAddend, fp32)));
  EXPECT_FALSE(is_batched(with(kSum, fp16)));
  EXPECT_FALSE(is_batched(problem_on(Op::rms_norm_backward, unbacked(fp16, {512, 4097}), fp32)));
  EXPECT_FALSE(is_batched(problem_on(Op::rms_norm_backward, unbacked(fp16, {2, 256, 4096}, {1 << 21, 4096, 1}), fp16)));
}

TEST(RowPlans, BatchesHoldEachElementOnce) {
  for (const Problem& problem :
       {backward_on(fp16, 403, 4103), backward_on(fp16, 301, 4096), backward_on(fp32, 275, 3078)}) {
    const Plan plan = make_plan(Strategy::block, problem, h100());
    ASSERT_TRUE(plan.batched);
    EXPECT_LE(problem.rows, kBatchRows * plan.tiling.groups);
    EXPECT_NO_THROW(check_main_pass(problem, plan));
  }
}

TEST(RowPlans, PeeledNormsTakeFourSlotsOnlyForWholeRowsInFp32) {
  EXPECT_EQ(plan_for(Strategy::block, Op::rms_norm, fp32, 512, 4097), "peeled 1x256x4");
  EXPECT_EQ(plan_for(Strategy::block, Op::rms_norm, fp16, 512, 8193), "peeled 1x512x2");
  EXPECT_EQ(plan_for(Strategy::cluster, Op::rms_norm, fp32, 4, 32769), "peeled 16x256x2");
}

TEST(RowPlans, AThreadsColumnSumsAreAnOddNumberOfPacks) {
  EXPECT_EQ(column_sums_per_thread(Layout::aligned, 4, 1), 4);
  EXPECT_EQ(column_sums_per_thread(Layout::aligned, 8, 2), 20);
  EXPECT_EQ(column_sums_per_thread(Layout::peeled, 8, 2), 20);
  EXPECT_EQ(column_sums_per_thread(Layout::peeled, 4, 1), 12);
  EXPECT_EQ(column_sums_per_thread(Layout::strided, 1, 8), 9);
}

TEST(RowPlans, OneLongRowSpreadsOverTheChip) {
  const Problem problem = problem_on(Op::softmax, unbacked(fp16, {1, 1000000}), fp16);
  for (const DeviceFacts& device : cards()) {
    const Plan plan = make_plan(Strategy::stream, problem, device);
    EXPECT_GE(plan.first_pass.blocks(), device.sm_count) << device.name;
    EXPECT_GE(plan.tiling.blocks(), device.sm_count) << device.name;
  }
}

TEST(RowPlans, AGridThatIsTooLargeIsRefused) {
  const Problem problem = problem_on(Op::softmax, unbacked(fp16, {2200000000, 1}), fp16);
  EXPECT_FALSE(why_not(Strategy::warp, problem, h100()));
  const Objection objection = why_not(Strategy::stream, problem, h100());
  EXPECT_FALSE(objection.only_slower);
  EXPECT_THAT(objection.reason, testing::HasSubstr("2^31 blocks"));
}

TEST(RowPlans, ClustersFitAGreenContextsFewSms) {
  for (const int largest : {2, 4, 8}) {
    DeviceFacts device = h100();
    device.sm_count = 16;
    device.largest_cluster = largest;
    for (const std::int64_t columns : {9000, 40000, 131072}) {
      const Problem problem{.rows = 4, .columns = columns, .layout = Layout::aligned, .op = Op::softmax};
      if (why_not(Strategy::cluster, problem, device)) continue;
      EXPECT_LE(make_plan(Strategy::cluster, problem, device).tiling.segments, largest);
    }
  }
}

}  // namespace
}  // namespace ridgeline::ops::rows
