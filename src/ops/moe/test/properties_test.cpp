// Drawn layers and routings against the fp64 reference.
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "harness/rig.h"
#include "harness/workloads/drawn.h"
#include "support/draw.h"
#include "support/gpu.h"

namespace ridgeline::workloads {
namespace {

void check_drawn_problems(Device device, std::int64_t most_tokens, std::int64_t most_blocks) {
  harness::Rig rig(device);
  EXPECT_TRUE(rc::check([&] {
    const MoeSpec spec = draw_moe(kShrinkingRandom, most_tokens, most_blocks);
    RC_LOG() << text_of(spec);
    MoeWorkload workload(spec);
    workload.allocate(device, Coverage::every_row);
    RC_ASSERT(rig.check_with_graph(workload, harness::ridgeline_on(workload)).fault == "");
  }));
}

TEST(MoeProperties, AnyProblemIsRight) { check_drawn_problems(cpu_device(), 10, 4); }

using GpuMoeProperties = GpuTest;
TEST_F(GpuMoeProperties, AnyProblemIsRight) { check_drawn_problems(cuda_device(0), 300, 9); }

// The widest bound must still notice a small part of the work going missing.
TEST(MoeCheck, FailsAResultThatLacksOneBlockOfTheFirstSum) {
  MoeWorkload workload({.experts = {kFp8Mx4, 2, 2880}, .tokens = 2, .top_k = 2});
  workload.allocate(cpu_device());
  const TensorView x = workload.input_tensors().front()->view();
  const std::span block(static_cast<std::uint16_t*>(x.data()), 32);
  const std::vector saved(block.begin(), block.end());
  std::ranges::fill(block, 0);
  workload.run({});
  std::ranges::copy(saved, block.begin());
  EXPECT_THAT(workload.check().fault, testing::StartsWith("out row 0"));
}

}  // namespace
}  // namespace ridgeline::workloads
