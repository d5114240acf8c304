// Drawn shapes, layouts and options against the fp64 reference.
#include <gtest/gtest.h>

#include "support/drawn_problems.h"
#include "support/gpu.h"

namespace ridgeline::workloads {
namespace {

void check_drawn_losses(Device device, std::int64_t longest, Backend backend = Backend::automatic) {
  check_drawn<LossWorkload>(device, backend, Coverage::sampled, draw_loss, longest);
}

TEST(CrossEntropyProperties, AnyProblemIsRight) { check_drawn_losses(cpu_device(), 24); }

using GpuCrossEntropyProperties = GpuTest;
TEST_F(GpuCrossEntropyProperties, AnyProblemIsRight) { check_drawn_losses(cuda_device(0), 120); }
TEST_F(GpuCrossEntropyProperties, WithoutHopper) { check_drawn_losses(cuda_device(0), 60, Backend::sm80); }

}  // namespace
}  // namespace ridgeline::workloads
