// Offsets that pass 2^31, by expert and by token. Weights and tokens of ones put every hidden value at its limit, 56.
#include <gmock/gmock.h>

#include "ridgeline/moe.h"
#include "runtime/cuda/check.h"
#include "support/known_values.h"

namespace ridgeline {
namespace {

using enum DType;

class HugeMoe : public KnownValues {
 protected:
  void SetUp() override {
    KnownValues::SetUp();
    if (!IsSkipped() && workloads::memory_limit(GetParam()) < 20'000'000'000) GTEST_SKIP() << "needs 20 GB on the card";
  }

  // The last expert's bytes are `last`, and the others' zero.
  TensorView bytes_by_expert(DType dtype, const Dims& shape, int last) {
    std::int64_t size = 1;
    for (const std::int64_t extent : shape) size *= extent;
    std::byte* const data = buffers_.emplace_back(GetParam(), size).data();
    gpu::check(cudaMemset(data, 0, size), "clearing");
    gpu::check(cudaMemset(data + size - (size / shape[0]), last, size / shape[0]), "filling");
    return {data, dtype, shape};
  }

  ExpertWeights ones_in_last_expert(const Dims& shape, bool mxfp4) {
    if (!mxfp4) return bytes_by_expert(e4m3, shape, 0x38);
    const Mxfp4View checkpoint{bytes_by_expert(uint8, {shape[0], shape[1], shape[2] / 32, 16}, 0x22),
                               bytes_by_expert(uint8, {shape[0], shape[1], shape[2] / 32}, 127)};
    return pack_experts({.device = GetParam()}, bytes_by_expert(uint8, {packed_expert_bytes(shape)}, 0), checkpoint,
                        {e4m3});
  }

  // Each token goes to the last expert eight times, with weights of an eighth.
  void expect_right_ends(std::int64_t tokens, std::int64_t count, std::int64_t width, std::int64_t hidden, bool mxfp4) {
    const Experts experts{ones_in_last_expert({count, 2 * hidden, width}, mxfp4),
                          ones_in_last_expert({count, width, hidden}, mxfp4)};
    const auto repeated = [&](DType dtype, std::int64_t columns, double value) {
      return TensorView(input(dtype, {columns}, {value}).data(), dtype, {tokens, columns}, {0, 1});
    };
    workloads::Buffer out(GetParam(), 4 * tokens * width);
    out.poison();
    const harness::Rig rig(GetParam());
    moe_experts(rig.context(), {out.data(), fp32, {tokens, width}}, repeated(bf16, width, 1),
                repeated(int32, 8, static_cast<double>(count - 1)), repeated(fp32, 8, 0.125), experts);
    for (const std::int64_t token : {std::int64_t{0}, tokens - 1}) {
      std::vector<float> row(static_cast<std::size_t>(width));
      out.read(4 * token * width, std::as_writable_bytes(std::span(row)));
      EXPECT_THAT(row, testing::Each(testing::FloatNear(56.0F * hidden, 1.0F * hidden))) << "token " << token;
    }
    buffers_.clear();
  }

 private:
  std::deque<workloads::Buffer> buffers_;
};

TEST_P(HugeMoe, ReachesTheLastExpert) {
  for (const bool mxfp4 : {false, true}) expect_right_ends(2, 512, 4096, 1056, mxfp4);
}

TEST_P(HugeMoe, ReachesTheLastToken) { expect_right_ends(56000, 2, 7168, 32, /*mxfp4=*/true); }

INSTANTIATE_TEST_SUITE_P(Gpu, HugeMoe, testing::Values(cuda_device(0)));

}  // namespace
}  // namespace ridgeline
