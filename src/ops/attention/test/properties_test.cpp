// Drawn shapes, masks and dtypes against the fp64 reference.
#include <gtest/gtest.h>

#include "support/drawn_problems.h"
#include "support/gpu.h"

namespace ridgeline::workloads {
namespace {

using enum DType;

void check_drawn_problems(Device device, std::int64_t longest) {
  check_drawn<AttentionWorkload>(device, Backend::automatic, Coverage::sampled, draw_attention, longest);
}

TEST(AttentionProperties, AnyProblemIsRight) { check_drawn_problems(cpu_device(), 40); }

using GpuAttentionProperties = GpuTest;
TEST_F(GpuAttentionProperties, AnyProblemIsRight) { check_drawn_problems(cuda_device(0), 400); }

// Many blocks must add to each part of dq at once, or any order would repeat by luck.
TEST_F(GpuAttentionProperties, DeterministicGradientsRepeat) {
  harness::Rig rig(cuda_device(0));
  AttentionWorkload workload({.batch = 4,
                              .heads = 8,
                              .queries = 1024,
                              .dim = 128,
                              .dtype = bf16,
                              .pass = AttentionPass::backward,
                              .deterministic = true});
  workload.allocate(cuda_device(0));
  const harness::Implementation run = harness::ridgeline_on(workload);
  ASSERT_EQ(rig.check(workload, run).fault, "");
  for (int i = 0; i < 30; ++i) {
    run(rig.context());
    ASSERT_EQ(workload.change_since_check(), "");
  }
}

}  // namespace
}  // namespace ridgeline::workloads
