// Drawn shapes, lengths and pages against the fp64 reference.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "harness/rig.h"
#include "harness/workloads/drawn.h"
#include "support/draw.h"
#include "support/gpu.h"

namespace ridgeline::workloads {
namespace {

void check_drawn_problems(Device device, std::int64_t longest) {
  harness::Rig rig(device);
  EXPECT_TRUE(rc::check([&] {
    const DecodeSpec spec = draw_decode(kShrinkingRandom, longest);
    RC_LOG() << text_of(spec);
    DecodeWorkload workload(spec);
    workload.allocate(device);
    RC_ASSERT(rig.check_with_graph(workload, harness::ridgeline_on(workload)).fault == "");
  }));
}

TEST(DecodeProperties, AnyProblemIsRight) { check_drawn_problems(cpu_device(), 150); }

using GpuDecodeProperties = GpuTest;
TEST_F(GpuDecodeProperties, AnyProblemIsRight) { check_drawn_problems(cuda_device(0), 2000); }

}  // namespace
}  // namespace ridgeline::workloads
