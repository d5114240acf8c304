#include "runtime/cuda/capture.h"

#include <gtest/gtest.h>

#include "harness/interludes.h"
#include "harness/rig.h"
#include "ops/matmul/check/workload.h"
#include "support/gpu.h"

namespace ridgeline::gpu {
namespace {

using GpuCapture = GpuTest;

TEST_F(GpuCapture, KnowsWhoseKernelIsAhead) {
  constexpr Device kCard = cuda_device(0);
  if (!facts_of(kCard).runs(Backend::sm90)) GTEST_SKIP() << "only Hopper's kernels overlap";
  const harness::Rig rig(kCard);
  const Stream stream = rig.context().stream;
  workloads::MatmulWorkload workload(workloads::usual_matmul(256, 256, 256, DType::fp16));
  workload.allocate(kCard);
  const auto multiply = [&] { harness::ridgeline_on(workload)(rig.context()); };
  multiply();
  harness::queue_spacer(stream);
  EXPECT_EQ(what_is_ahead(stream), Ahead::unknown);

  const auto queue = [&] {
    EXPECT_EQ(what_is_ahead(stream), Ahead::other_work);
    for (int call = 0; call < 2; ++call) {
      multiply();
      EXPECT_EQ(what_is_ahead(stream), Ahead::own_kernel);
    }
    harness::queue_spacer(stream);
  };
  for (int capture = 0; capture < 2; ++capture) harness::Graph(stream, queue, 2).launch();
  workloads::synchronize(kCard);
}

}  // namespace
}  // namespace ridgeline::gpu
