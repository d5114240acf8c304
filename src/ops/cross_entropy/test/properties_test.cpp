// Drawn shapes, layouts and options against the fp64 reference.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "harness/rig.h"
#include "harness/workloads/drawn.h"
#include "support/draw.h"
#include "support/gpu.h"

namespace ridgeline::workloads {
namespace {

void check_drawn_losses(Device device, std::int64_t longest, Backend backend = Backend::automatic) {
  harness::Rig rig(device, backend);
  EXPECT_TRUE(rc::check([&] {
    const LossSpec spec = draw_loss(kShrinkingRandom, longest);
    RC_LOG() << text_of(spec);
    LossWorkload workload(spec);
    workload.allocate(device);
    RC_ASSERT(rig.check_with_graph(workload, harness::ridgeline_on(workload)).fault == "");
  }));
}

TEST(CrossEntropyProperties, AnyProblemIsRight) { check_drawn_losses(cpu_device(), 24); }

using GpuCrossEntropyProperties = GpuTest;
TEST_F(GpuCrossEntropyProperties, AnyProblemIsRight) { check_drawn_losses(cuda_device(0), 120); }
TEST_F(GpuCrossEntropyProperties, WithoutHopper) { check_drawn_losses(cuda_device(0), 60, Backend::sm80); }

}  // namespace
}  // namespace ridgeline::workloads
