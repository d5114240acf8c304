// Every way to run each wgmma tile, and not only the one that the planner likes; and scratch from each allocator.
#include <gmock/gmock.h>

#include <algorithm>
#include <array>

#include "harness/rig.h"
#include "ops/matmul/check/workload.h"
#include "ops/matmul/lowering.h"
#include "ops/matmul/sm90/launch.h"
#include "support/errors.h"
#include "support/gpu.h"

namespace ridgeline::ops::matmul::sm90 {
namespace {

using enum DType;
using workloads::MatmulSpec;
using workloads::MatmulWorkload;
using workloads::Scaling;

constexpr Device kCard = cuda_device(0);
constexpr workloads::Layout kColumnMajor{.column_major = true};

class GpuWgmma : public testing::Test {
 protected:
  void SetUp() override {
    RIDGELINE_SKIP_WITHOUT_GPU();
    if (!gpu::facts_of(kCard).runs(Backend::sm90)) GTEST_SKIP() << "needs compute capability 9.0";
  }

  static void expect_every_plan_is_right(const MatmulSpec& spec) {
    harness::Rig rig(kCard);
    MatmulWorkload workload(spec);
    workload.allocate(kCard);
    const workloads::MatmulCall call = workload.calls().front();
    const Problem problem = Lowering(call.out, call.a, call.b, call.options)[0];
    int ran = 0;
    for (std::size_t tile = 0; tile < kTiles.size(); ++tile) {
      for (const Plan& plan : plans_for_tile(shape_of(problem), tile, gpu::supported_facts_of({.device = kCard}))) {
        const auto run = [&](const Context& context) { run_plan(problem, plan, context); };
        EXPECT_EQ(rig.check_with_graph(workload, run).fault, "") << text_of(spec) << ": " << plan;
        ++ran;
      }
    }
    EXPECT_GE(ran, std::ranges::count_if(kTiles, &Tile::has_extra_precisions));
  }
};

// 17 or so tiles each way, so that blocks take several and pairs leave a line over.
TEST_F(GpuWgmma, SeveralTilesABlock) {
  expect_every_plan_is_right({.m = 2296, .n = 2168, .k = 456, .a_layout = kColumnMajor, .bias = fp16});
  expect_every_plan_is_right({.m = 2300, .n = 2162, .k = 8});
  expect_every_plan_is_right({.m = 2300, .n = 2161, .k = 72, .a = bf16, .out = bf16, .b_layout = kColumnMajor});
  expect_every_plan_is_right({.m = 700,
                              .n = 1144,
                              .k = 784,
                              .a = e4m3,
                              .b = e5m2,
                              .b_layout = kColumnMajor,
                              .a_batch = {3},
                              .b_batch = {3},
                              .scale_a = Scaling::per_line,
                              .scale_b = Scaling::per_line,
                              .batched_vectors = true});
}

TEST_F(GpuWgmma, OneTileABlock) {
  expect_every_plan_is_right({.m = 301, .n = 334, .k = 35});  // stored in pairs
  expect_every_plan_is_right({.m = 300, .n = 328, .k = 40, .activation = Activation::gelu});
  expect_every_plan_is_right(
      {.m = 5, .n = 600, .k = 400, .a = e4m3, .b_layout = kColumnMajor, .accumulation = Accumulation::fast});
}

// Some of their blocks lie past the edge.
TEST_F(GpuWgmma, LargeClusters) {
  for (const workloads::Layout& layout : {workloads::Layout{}, kColumnMajor}) {
    expect_every_plan_is_right({.m = 520, .n = 648, .k = 600, .a_layout = layout, .b_layout = layout, .bias = fp16});
    expect_every_plan_is_right(
        {.m = 520, .n = 648, .k = 300, .a = fp32, .out = fp32, .b_layout = layout, .allow_tf32 = true});
  }
  expect_every_plan_is_right({.m = 520, .n = 648, .k = 1200, .a = e4m3, .b_layout = kColumnMajor, .a_batch = {2}});
}

TEST_F(GpuWgmma, SplitK) {
  expect_every_plan_is_right({.m = 280,
                              .n = 267,
                              .k = 3000,
                              .out = fp32,
                              .a_batch = {2},
                              .b_batch = {2},
                              .bias = fp32,
                              .activation = Activation::silu});
}

TEST_F(GpuWgmma, ExtraPrecisions) {
  for (const auto [m, n, k] : {std::array{2296, 2168, 400}, {264, 328, 4112}, {9, 44, 20}}) {
    MatmulSpec spec{.m = m, .n = n, .k = k, .a = fp32, .out = fp32, .allow_tf32 = true};
    expect_every_plan_is_right(spec);
    spec.out = bf16;
    spec.a_layout = spec.b_layout = kColumnMajor;
    expect_every_plan_is_right(spec);
    spec.a = spec.b = int8;
    spec.scale_b = Scaling::per_line;
    expect_every_plan_is_right(spec);
    expect_every_plan_is_right({.m = m, .n = n, .k = k, .a = int8, .out = int32});
  }
  expect_every_plan_is_right({.m = 2296, .n = 2168, .k = 400, .accumulation = Accumulation::fast});
}

// This needs scratch both to repack and to split.
constexpr auto kNeedsScratch = [] { return MatmulSpec{.m = 265, .n = 267, .k = 20001}; };

TEST_F(GpuWgmma, TheDefaultAllocatorWorksUnderCapture) {
  harness::Rig rig(kCard);
  MatmulWorkload workload(kNeedsScratch());
  workload.allocate(kCard);
  const auto run = [&](const Context& context) { workload.run({.device = kCard, .stream = context.stream}); };
  EXPECT_EQ(rig.check_with_graph(workload, run).fault, "");
}

TEST_F(GpuWgmma, RunningOutOfScratchWritesNothing) {
  struct Empty : ScratchAllocator {
    void* allocate(std::size_t /*bytes*/, Stream /*stream*/) override { return nullptr; }
    void release(void* /*memory*/, Stream /*stream*/) noexcept override {}
  } empty;
  MatmulWorkload workload(kNeedsScratch());
  workload.allocate(kCard);
  workload.check();
  EXPECT_THAT([&] { workload.run({.device = kCard, .allocator = &empty}); }, fails_with<OutOfMemory>("scratch"));
  EXPECT_EQ(workload.change_since_check(), "");
}

}  // namespace
}  // namespace ridgeline::ops::matmul::sm90
