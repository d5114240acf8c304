#include "harness/rig.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "harness/doubling.h"
#include "harness/stopwatch.h"
#include "ops/matmul/check/workload.h"
#include "ridgeline/error.h"
#include "runtime/cuda/check.h"
#include "runtime/cuda/scratch.h"
#include "support/gpu.h"

namespace ridgeline::harness {
namespace {

using testing::HasSubstr;

TEST(GuardedScratch, GivesARepeatedCallTheSameAlignedBlocks) {
  GuardedScratch scratch(cpu_device());
  const auto call = [&] {
    void* first = scratch.allocate(100, nullptr);
    void* second = scratch.allocate(50, nullptr);
    scratch.release(first, nullptr);
    void* third = scratch.allocate(5000, nullptr);
    scratch.release(second, nullptr);
    scratch.release(third, nullptr);
    return std::vector{first, second, third};
  };
  const std::vector<void*> blocks = call();
  EXPECT_NE(blocks[0], blocks[1]);
  EXPECT_EQ(call(), blocks);
  for (void* block : blocks) EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % ScratchAllocator::kAlignment, 0U);
}

TEST(Rig, PoisonsScratchAndNoticesAWriteOutsideIt) {
  Rig rig(cpu_device());
  workloads::Doubling workload({2, 2});
  workload.allocate(cpu_device());
  const auto fault_after_writing = [&](int size, int offset) {
    const auto implementation = [&](const Context& context) {
      std::byte* bytes = nullptr;
      const gpu::Scratch scratch(context, {{bytes, size}});
      EXPECT_EQ(std::count(bytes, bytes + size, workloads::kPoison), size);
      bytes[offset] = {};
      workload.run(context);
    };
    return rig.check(workload, implementation).fault;
  };
  EXPECT_EQ(fault_after_writing(1000, 0), "");
  EXPECT_EQ(fault_after_writing(1000, 999), "");
  EXPECT_THAT(fault_after_writing(10, 10), HasSubstr("after 10 bytes of scratch"));
  EXPECT_THAT(fault_after_writing(10, -1), HasSubstr("before 10 bytes of scratch"));
}

TEST(Rig, NeverCreditsAnEarlierResult) {
  Rig rig(cpu_device());
  workloads::Doubling workload({2, 2});
  workload.allocate(cpu_device());
  EXPECT_EQ(rig.check(workload, ridgeline_on(workload)).fault, "");
  EXPECT_THAT(rig.check(workload, [](const Context&) {}).fault, HasSubstr("nan"));
}

// With K = 0 the product is zero, so a memset can stand in for a kernel.
class GpuRig : public GpuTest {
 protected:
  void clear_output(Stream stream) const {
    gpu::check(cudaMemsetAsync(workload_.calls().front().out.data(), 0, 8 * 8 * 2, stream), "clearing the output");
  }

  workloads::MatmulWorkload workload_{{.m = 8, .n = 8, .k = 0}};
};

TEST_F(GpuRig, FailsWorkThatEscapesTheGraph) {
  Rig rig(cuda_device(0));
  workload_.allocate(cuda_device(0));
  EXPECT_EQ(rig.check_with_graph(workload_, [&](const Context& context) { clear_output(context.stream); }).fault, "");

  int calls = 0;
  const auto only_once = [&](const Context& context) {
    if (calls++ == 0) clear_output(context.stream);
  };
  EXPECT_THAT(rig.check_with_graph(workload_, only_once).fault, HasSubstr("in a graph"));
  EXPECT_THROW(rig.check_with_graph(workload_, [&](const Context&) { clear_output(nullptr); }), DeviceError);
}

TEST_F(GpuRig, GivesASampleForEachRequestInEveryMode) {
  const Rig rig(cuda_device(0));
  const Stream stream = rig.context().stream;
  workload_.allocate(cuda_device(0));
  for (const Launch launch : {Launch::plain, Launch::graph, Launch::spaced}) {
    for (const CacheState cache : {CacheState::rotating, CacheState::warm, CacheState::cold}) {
      const Rotation rotation{4, 128};
      const auto stopwatch =
          make_stopwatch(cuda_device(0), stream, {launch, cache, rotation}, {[&] { clear_output(stream); }});
      ASSERT_EQ(stopwatch->set_calls(0, 4), 4);
      workload_.poison_outputs();
      EXPECT_THAT(stopwatch->sample(std::vector<std::size_t>(2)), testing::ElementsAre(testing::Gt(0), testing::Gt(0)));
      EXPECT_EQ(workload_.check().fault, "");
    }
  }
}

}  // namespace
}  // namespace ridgeline::harness
