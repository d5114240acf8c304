// Drawn shapes, layouts, dtypes and epilogues against the fp64 reference.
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
    const MatmulSpec spec = draw_matmul(kShrinkingRandom, longest);
    RC_LOG() << text_of(spec);
    MatmulWorkload workload(spec);
    workload.allocate(device);
    RC_ASSERT(rig.check_with_graph(workload, harness::ridgeline_on(workload)).fault == "");
  }));
}

TEST(MatmulProperties, AnyProblemIsRight) { check_drawn_problems(cpu_device(), 96); }

using GpuMatmulProperties = GpuTest;
TEST_F(GpuMatmulProperties, AnyProblemIsRight) { check_drawn_problems(cuda_device(0), 700); }

}  // namespace
}  // namespace ridgeline::workloads
