// A test that needs a GPU is in a suite whose name starts with "Gpu", which is how scripts/gpu-check finds it.
#pragma once

#include <gtest/gtest.h>

#include "runtime/cuda/device.h"

// For a test's body or a fixture's SetUp.
#define RIDGELINE_SKIP_WITHOUT_GPU() \
  if (::ridgeline::cuda_device_count() == 0) GTEST_SKIP() << "needs a GPU: " << ::ridgeline::gpu::why_no_cuda_device()

namespace ridgeline {

// A fixture that skips without a GPU: `using GpuMatmul = GpuTest;`, then TEST_F(GpuMatmul, ...).
class GpuTest : public testing::Test {
 protected:
  void SetUp() override { RIDGELINE_SKIP_WITHOUT_GPU(); }
};

}  // namespace ridgeline
