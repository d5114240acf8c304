// Drawn shapes, lengths and pages against the fp64 reference.
#include <gtest/gtest.h>

#include "support/drawn_problems.h"
#include "support/gpu.h"

namespace ridgeline::workloads {
namespace {

void check_drawn_problems(Device device, std::int64_t longest) {
  check_drawn<DecodeWorkload>(device, Backend::automatic, Coverage::sampled, draw_decode, longest);
}

TEST(DecodeProperties, AnyProblemIsRight) { check_drawn_problems(cpu_device(), 150); }

using GpuDecodeProperties = GpuTest;
TEST_F(GpuDecodeProperties, AnyProblemIsRight) { check_drawn_problems(cuda_device(0), 2000); }

}  // namespace
}  // namespace ridgeline::workloads
