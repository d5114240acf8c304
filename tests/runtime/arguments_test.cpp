#include "runtime/arguments.h"

#include <cuda_runtime_api.h>

#include <array>
#include <memory>
#include <utility>

#include "ridgeline/error.h"
#include "support/errors.h"
#include "support/gpu.h"

namespace ridgeline::ops {
namespace {

std::array<float, 32> memory;

// Two columns of a 4 x 8 matrix.
TensorView columns_from(int first) { return {&memory.at(first), DType::fp32, {4, 2}, {8, 1}}; }

auto checking(const TensorView& out, const TensorView& x, Device device = cpu_device()) {
  return [=] { check_memory("op", device, {{"out", out}}, {{"x", x}}); };
}

TEST(Arguments, MayBeColumnBlocksOfOneMatrix) { EXPECT_NO_THROW(checking(columns_from(0), columns_from(2))()); }

TEST(Arguments, InputsMayOverlapAndBroadcast) {
  const TensorView x(&memory[2], DType::fp32, {4, 2}, {0, 1});
  EXPECT_NO_THROW(check_memory("op", cpu_device(), {{"out", columns_from(0)}}, {{"a", x}, {"b", x}}));
}

TEST(Arguments, MayBeLeftOut) {
  const std::optional<TensorView> none;
  EXPECT_NO_THROW(check_memory("op", cpu_device(), {{"out", columns_from(0)}, {"sum", none}}, {{"bias", none}}));
}

TEST(Arguments, AnOutputMustBeWritable) {
  const TensorView out(std::as_const(memory).data(), DType::fp32, {2});
  EXPECT_THAT(checking(out, columns_from(2)), fails_with<InvalidArgument>("op: out is read-only"));
}

TEST(Arguments, AnOutputMayOverlapNothing) {
  EXPECT_THAT(checking(columns_from(0), columns_from(1)), fails_with<InvalidArgument>("op: out overlaps x"));
  EXPECT_THAT(checking({memory.data(), DType::fp32, {4, 2}, {0, 1}}, columns_from(2)),
              fails_with<InvalidArgument>("op: out is [4, 2] with strides [0, 1]"));
  const TensorView out = columns_from(0);
  EXPECT_THAT([&] { check_memory("op", cpu_device(), {{"out", out}, {"sum", out}}, {}); },
              fails_with<InvalidArgument>("op: out overlaps sum"));
}

TEST(Arguments, HostMemoryIsRefusedOnAGpuUnlessEmpty) {
  const TensorView empty(memory.data(), DType::fp32, {0});
  const Device card = cuda_device(0);
  EXPECT_NO_THROW(checking(empty, empty, card)());
  EXPECT_THAT(checking(empty, columns_from(0), card),
              fails_with<InvalidArgument>("op: x is on cpu but the context's device is cuda:0"));
  EXPECT_THAT(checking(columns_from(0), empty, card), fails_with<InvalidArgument>("op: out is on cpu"));
}

using GpuArguments = GpuTest;

TEST_F(GpuArguments, DeviceMemoryIsRefusedOnTheCpu) {
  void* data = nullptr;
  ASSERT_EQ(cudaMalloc(&data, 2 * sizeof(float)), cudaSuccess);
  const std::unique_ptr<void, decltype(&cudaFree)> owner(data, cudaFree);
  const TensorView out(data, DType::fp32, {1});
  const TensorView x(static_cast<float*>(data) + 1, DType::fp32, {1});
  EXPECT_NO_THROW(checking(out, x, cuda_device(0))());
  EXPECT_THAT(checking(columns_from(0), x), fails_with<InvalidArgument>("op: x is on cuda:0"));
}

}  // namespace
}  // namespace ridgeline::ops
