// Drawn shapes, layouts, dtypes and epilogues against the fp64 reference.
#include <gtest/gtest.h>

#include "support/drawn_problems.h"
#include "support/gpu.h"

namespace ridgeline::workloads {
namespace {

void check_drawn_problems(Device device, std::int64_t longest) {
  check_drawn<MatmulWorkload>(device, Backend::automatic, Coverage::sampled, draw_matmul, longest);
}

TEST(MatmulProperties, AnyProblemIsRight) { check_drawn_problems(cpu_device(), 96); }

using GpuMatmulProperties = GpuTest;
TEST_F(GpuMatmulProperties, AnyProblemIsRight) { check_drawn_problems(cuda_device(0), 700); }

}  // namespace
}  // namespace ridgeline::workloads
