#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "harness/rig.h"
#include "harness/workloads/catalog.h"
#include "support/gpu.h"

namespace ridgeline {

// Calls check(kernel's name) for each of the op's kernels that the rig runs, but passes over those that refuse.
template <class Check>
void for_each_kernel(const harness::Rig& rig, std::string_view op, Check check) {
  int ran = 0;
  for (const KernelId& kernel : rig.kernels_in(workloads::standard_catalog().table(op))) {
    SCOPED_TRACE(kernel.name);
    try {
      check(kernel.name);
      ++ran;
    } catch (const Unsupported&) {
      continue;
    }
  }
  EXPECT_GT(ran, 0) << "no kernel of " << op << " took the problem";
}

// A suite that runs on the CPU, and on a card under the prefix Gpu.
class OnEachDevice : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (GetParam() != cpu_device()) {
      RIDGELINE_SKIP_WITHOUT_GPU();
    }
  }
};

#define RIDGELINE_ON_EACH_DEVICE(Suite)                                \
  INSTANTIATE_TEST_SUITE_P(Cpu, Suite, testing::Values(cpu_device())); \
  INSTANTIATE_TEST_SUITE_P(Gpu, Suite, testing::Values(cuda_device(0)))

}  // namespace ridgeline
