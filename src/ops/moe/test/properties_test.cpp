// Drawn layers and routings against the fp64 reference.
#include <gmock/gmock.h>

#include "support/drawn_problems.h"
#include "support/gpu.h"

namespace ridgeline::workloads {
namespace {

void check_drawn_problems(Device device, std::int64_t most_tokens, std::int64_t most_blocks) {
  check_drawn<MoeWorkload>(device, Backend::automatic, Coverage::every_row, draw_moe, most_tokens, most_blocks);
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
