// What `bench moe` runs and counts, and the scratch that it needs.
#include <gmock/gmock.h>

#include "harness/workloads/selection.h"
#include "ops/moe/check/workload.h"
#include "ops/moe/kernels.h"
#include "support/cards.h"
#include "support/errors.h"
#include "support/unbacked.h"

namespace ridgeline::workloads {
namespace {

using enum DType;

std::vector<Case> select(const Selection& selection) { return select_cases(standard_catalog(), selection); }

std::unique_ptr<Workload> point(const char* x, const char* dtype, const Options& options = {}) {
  return standard_catalog().make(
      select({.names = {"moe"}, .shapes = {x}, .dtypes = {dtype}, .options = options}).at(0));
}

std::vector<std::int64_t> sweep() {
  std::vector<std::int64_t> points;
  for (const Case& which : select({.names = {"moe"}, .dtypes = {"fp8x-fp8w"}})) {
    if (which.op == "moe") points.push_back(which.shape[0]);
  }
  return points;
}

TEST(MoeSuite, HasThePublishedPointsAndIsNoDefault) {
  EXPECT_THAT(sweep(), testing::AllOf(testing::SizeIs(48), testing::IsSupersetOf({4, 5, 10, 20, 40, 80, 160, 992})));
  EXPECT_THAT(select({{"moe"}}), testing::SizeIs((48 * 4) + (14 * 2) + 4));
  EXPECT_THAT(select({}), testing::Each(testing::Field(&Case::suite, testing::Ne("moe"))));
}

TEST(MoeSuite, CountsThePublishedFlops) {
  EXPECT_EQ(point("128", "fp8x-fp8w")->flops(), 1636785192960);
  EXPECT_EQ(point("128", "fp8x-mx4w", {{"tp", 2}})->flops(), 821412495360);
  EXPECT_EQ(point("128", "fp8x-mx4w", {{"tp", 4}})->flops(), 413726146560);
  EXPECT_EQ(point("128", "fp8x-mx4w", {{"tp", 2}, {"ep", 2}})->flops(), 413726146560);
}

TEST(MoeSuite, CountsTheBytesOfTheWidestShard) {
  constexpr double kHidden = 23 * 32;
  constexpr double kTokensAndRouter = (2 * 4096 * 5760 * 2) + (128 * 5760 * 2) + (128 * 4);
  constexpr double kExpert = (3 * 5760 * kHidden * 17 / 32) + (4 * ((2 * kHidden) + 5760));
  EXPECT_EQ(point("128", "fp8x-mx4w", {{"tp", 4}, {"ep", 3}})->bytes(), kTokensAndRouter + (43 * kExpert));
}

TEST(MoeSuite, CountsOnlyTheExpertsThatGetATokenAndKeepsTheirWeights) {
  const MoeSpec spec{.experts = {.count = 32, .biases = {}}, .routed = 32};
  MoeWorkload first(spec);
  first.allocate(cpu_device());
  EXPECT_EQ(first.bytes(), 2 * (((2 + 32) * 64) + (4 * 3 * 64 * 32)));

  MoeWorkload second({.experts = spec.experts, .tokens = 3});
  second.take_weights_from(first);
  second.allocate(cpu_device());
  second.run({});
  EXPECT_EQ(second.check().fault, "");
}

TEST(MoeSuite, RefusesWhatItCannotRun) {
  const auto refusal = fails_with<InvalidArgument>;
  EXPECT_THAT([] { select({.names = {"matmul"}, .options = {{"tp", 2}}}); }, refusal("no chosen op takes --tp"));
  EXPECT_THAT([] { select({{"moe"}, {"1x100x64x8"}}); }, refusal("multiples of 32"));
  EXPECT_THAT([] { select({{"moe"}, {"1x64x64x1025"}}); }, refusal("top-k to 1024 experts"));
}

// Notes the first request and has nothing to give, so a kernel stops before it needs a card.
struct Empty : ScratchAllocator {
  void* allocate(std::size_t bytes, Stream /*stream*/) override {
    asked = static_cast<std::int64_t>(bytes);
    return nullptr;
  }
  void release(void* /*memory*/, Stream /*stream*/) noexcept override {}

  std::int64_t asked = 0;
};

std::int64_t scratch_of_experts(const MoeFormat& format, const Swiglu& swiglu, std::int64_t tokens) {
  using ops::moe::Encoding;
  const auto weights = [&](const Dims& shape) -> ExpertWeights {
    if (!format.mxfp4) return unbacked(format.activations, shape);
    const Encoding encoding = format.activations == e4m3 ? Encoding::mxfp4_to_e5m2 : Encoding::mxfp4_to_bf16;
    return PackedExperts{
        unbacked(uint8, {packed_expert_bytes(shape)}), shape, {format.activations}, static_cast<int>(encoding)};
  };
  const TensorView x = unbacked(bf16, {tokens, 5760});
  ops::moe::Problem problem = ops::moe::lower(
      "moe", x, x, {.w1 = weights({128, 5760, 5760}), .w2 = weights({128, 5760, 2880}), .swiglu = swiglu}, {});
  give_routing("moe", problem, unbacked(int32, {tokens, 4}), unbacked(fp32, {tokens, 4}));

  Empty allocator;
  const Context context{.device = cuda_device(0), .allocator = &allocator};
  const Call call{context, h100()};
  EXPECT_THROW(choose_kernel("moe", ops::moe::kernels(), problem, call).run(problem, call), OutOfMemory);
  return allocator.asked;
}

TEST(MoeSuite, ScratchStaysWithinItsBound) {
  for (const std::int64_t x : sweep()) {
    const std::int64_t tokens = 32 * x;
    const std::int64_t routing = tokens * ((128 * 2) + (4 * 8));
    for (const MoeFormat& format : kMoeFormats) {
      for (const Swiglu& swiglu : {Swiglu{}, Swiglu::plain()}) {
        EXPECT_LE(routing + scratch_of_experts(format, swiglu, tokens), (4 * tokens * 4 * 5760) + (16 << 20))
            << format.name << " at " << x;
      }
    }
  }
}

}  // namespace
}  // namespace ridgeline::workloads
