// Offsets past 2^32 elements, on every kernel. The tensors are small, with rows or batches that far apart.
#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <vector>

#include "harness/workloads/buffer.h"
#include "ridgeline/matmul.h"
#include "runtime/cuda/check.h"
#include "runtime/elements.h"
#include "support/every_kernel.h"

namespace ridgeline {
namespace {

constexpr Device kCard = cuda_device(0);
constexpr std::int64_t kSide = 16;
constexpr std::int64_t kFar = (std::int64_t{1} << 28) + (std::int64_t{1} << 25);  // 15 of these pass 2^32

// Three tensors of 16 pieces, interleaved. In a, piece i is all i + 1; b is all ones.
template <class Element>
void expect_right_products(DType dtype, const Dims& shape, const Dims& strides, std::int64_t misalignment) {
  constexpr std::int64_t kRoom = 2 * kSide * kSide;
  const std::int64_t bytes = (((kSide - 1) * kFar) + (3 * kRoom)) * size_of(dtype);
  if (workloads::memory_limit(kCard) < 2 * bytes) GTEST_SKIP() << "needs " << bytes << " bytes on the card";
  workloads::Buffer memory(kCard, bytes);
  memory.poison();
  const auto piece = [&](std::int64_t tensor, std::int64_t i) {
    return reinterpret_cast<Element*>(memory.data()) + (i * kFar) + (tensor * kRoom) + misalignment;
  };
  const auto view = [&](std::int64_t tensor) { return TensorView(piece(tensor, 0), dtype, shape, strides); };
  std::vector<Element> host(static_cast<std::size_t>(view(0).element_count() / kSide));
  const auto fill = [&](std::int64_t tensor, std::int64_t i, std::int64_t value) {
    std::ranges::fill(host, static_cast<Element>(static_cast<float>(value)));
    gpu::check(cudaMemcpy(piece(tensor, i), host.data(), std::span(host).size_bytes(), cudaMemcpyDefault), "filling");
  };
  for (std::int64_t i = 0; i < kSide; ++i) {
    fill(0, i, i + 1);
    fill(1, i, 1);
  }

  const harness::Rig rig(kCard);
  for_each_kernel(rig, "matmul", [&](const std::string& kernel) {
    for (std::int64_t i = 0; i < kSide; ++i) fill(2, i, -1);
    matmul({.device = kCard, .kernel = kernel}, view(2), view(0), view(1));
    for (std::int64_t i = 0; i < kSide; ++i) {
      gpu::check(cudaMemcpy(host.data(), piece(2, i), std::span(host).size_bytes(), cudaMemcpyDefault), "reading");
      EXPECT_THAT(std::vector<float>(host.begin(), host.end()), testing::Each(static_cast<float>(kSide * (i + 1))));
    }
  });
}

using GpuHugeMatmul = GpuTest;

TEST_F(GpuHugeMatmul, RowsFarApart) {
  for (const std::int64_t misalignment : {0, 1})
    expect_right_products<__half>(DType::fp16, {kSide, kSide}, {kFar, 1}, misalignment);
  expect_right_products<float>(DType::fp32, {kSide, kSide}, {kFar, 1}, 0);
}

TEST_F(GpuHugeMatmul, BatchesFarApart) {
  for (const std::int64_t misalignment : {0, 1}) {
    expect_right_products<__half>(DType::fp16, {kSide, kSide, kSide}, {kFar, kSide, 1}, misalignment);
  }
}

}  // namespace
}  // namespace ridgeline
