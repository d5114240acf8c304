// A backward pass whose scratch for dq passes 2^31 elements. Broadcast inputs keep everything but dq small.
#include <gmock/gmock.h>

#include <cmath>
#include <vector>

#include "ridgeline/attention.h"
#include "runtime/elements.h"
#include "support/known_values.h"

namespace ridgeline {
namespace {

using HugeAttention = KnownValues;

// With q = 0 two keys weigh a half each. Keys and values of +1 and -1 and a dout of ones then give dq = scale * dim.
TEST_P(HugeAttention, HasTheRightGradientInItsLastRow) {
  constexpr std::int64_t kBatch = 400;
  constexpr std::int64_t kHeads = 4;
  constexpr std::int64_t kQueries = 10496;
  constexpr std::int64_t kDim = 128;
  constexpr std::int64_t kBytes = 2 * kBatch * kHeads * kQueries * kDim;
  if (workloads::memory_limit(GetParam()) < 8 * kBytes) GTEST_SKIP() << "needs " << 8 * kBytes << " bytes on the card";

  constexpr DType kDType = DType::bf16;
  const Dims q_shape{kBatch, kHeads, kQueries, kDim};
  const Dims kv_shape{kBatch, kHeads, 2, kDim};
  const auto repeated = [&](double value) {
    return TensorView(input(kDType, {kQueries, kDim}, {value}).data(), kDType, q_shape, {0, 0, kDim, 1});
  };
  std::vector<double> signs(kDim, 1);
  signs.resize(2 * kDim, -1);
  const TensorView kv = input(kDType, kv_shape, signs);
  const TensorView lse(input(DType::fp32, {1}, {std::log(2)}).data(), DType::fp32, {kBatch, kHeads, kQueries},
                       {0, 0, 0});
  workloads::Buffer dq(GetParam(), kBytes);
  dq.poison();

  attention_backward({.device = GetParam()},
                     {{dq.data(), kDType, q_shape}, make(kDType, kv_shape).view(), make(kDType, kv_shape).view()},
                     repeated(1), repeated(0), lse, repeated(0), kv, kv, {.scale = 0.25F});
  for (const std::int64_t offset : {std::int64_t{0}, kBytes - (2 * kDim)}) {
    std::vector<__nv_bfloat16> row(kDim);
    dq.read(offset, std::as_writable_bytes(std::span(row)));
    EXPECT_THAT(std::vector<float>(row.begin(), row.end()), testing::Each(0.25F * kDim));
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, HugeAttention, testing::Values(cuda_device(0)));

}  // namespace
}  // namespace ridgeline
