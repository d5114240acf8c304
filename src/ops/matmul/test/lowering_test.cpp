// How batches are merged, and which kernel each card then chooses.
#include "ops/matmul/lowering.h"

#include <gtest/gtest.h>

#include "ops/matmul/kernels.h"
#include "support/cards.h"
#include "support/unbacked.h"

namespace ridgeline::ops::matmul {
namespace {

using enum DType;

TEST(MatmulLowering, ALinearLayerIsOneTallProduct) {
  const Lowering lowered(unbacked(fp16, {3, 5, 7, 16}), unbacked(fp16, {3, 5, 7, 8}), unbacked(fp16, {8, 16}),
                         {.bias = unbacked(fp16, {16}), .scale_a = unbacked(fp32, {3, 5, 7, 1})});
  ASSERT_EQ(lowered.size(), 1);
  EXPECT_EQ(lowered[0].m, 3 * 5 * 7);
  EXPECT_EQ(lowered[0].batch.count(), 1);
}

TEST(MatmulLowering, SoIsABatchOfSingleRows) {
  const Lowering lowered(unbacked(fp16, {32, 1, 16}), unbacked(fp16, {32, 1, 8}, {64, 8, 1}), unbacked(fp16, {8, 16}),
                         {});
  EXPECT_EQ(lowered[0].m, 32);
  EXPECT_EQ(lowered[0].a.row_stride, 64);
}

TEST(MatmulLowering, HeadsInAnyOrderNeedOneLaunch) {
  const TensorView q = unbacked(fp16, {2, 4, 10, 8}, {320, 8, 32, 1});
  const Lowering lowered(unbacked(fp16, {2, 4, 10, 10}), q, q.transposed(), {});
  ASSERT_EQ(lowered.size(), 1);
  EXPECT_EQ(lowered[0].batch, (Batch{2, 4}));
}

TEST(MatmulLowering, FurtherBatchDimensionsAreLoopedOver) {
  const Lowering lowered(unbacked(fp16, {3, 4, 5, 2, 2}), unbacked(fp16, {3, 1, 5, 2, 2}), unbacked(fp16, {4, 5, 2, 2}),
                         {});
  EXPECT_EQ(lowered.size(), 3);
}

std::string kernel_for(const DeviceFacts& card, DType dtype, std::int64_t m, std::int64_t n, std::int64_t k,
                       Backend backend = Backend::automatic) {
  const Lowering lowered(unbacked(dtype == int8 ? int32 : fp16, {m, n}), unbacked(dtype, {m, k}),
                         unbacked(dtype, {k, n}), {});
  const Context context{.backend = backend};
  return choose_kernel("matmul", kernels(), lowered[0], {context, card}).id.name;
}

TEST(MatmulChoice, HopperRepacksUnlessTheProblemIsSmall) {
  EXPECT_EQ(kernel_for(h100(), fp16, 8, 8, 8), "sm90_wgmma");
  EXPECT_EQ(kernel_for(h100(), fp16, 4095, 4097, 4099), "sm90_wgmma");
  EXPECT_EQ(kernel_for(h100(), e4m3, 4096, 4096, 4096), "sm90_wgmma");
  EXPECT_EQ(kernel_for(h100(), fp16, 127, 255, 65), "sm80_skinny");
  EXPECT_EQ(kernel_for(h100(), fp16, 127, 255, 65, Backend::sm90), "sm90_wgmma");
}

TEST(MatmulChoice, ALargeOutputOfAShortKIsWrittenByTheShallowKernel) {
  for (const DeviceFacts& card : cards()) EXPECT_EQ(kernel_for(card, fp16, 5001, 3003, 8), "sm80_shallow") << card.name;
  EXPECT_EQ(kernel_for(h100(), fp16, 8192, 4096, 64), "sm90_wgmma");
}

TEST(MatmulChoice, EveryCardHasAKernelForEveryDType) {
  for (const DeviceFacts& card : cards()) {
    SCOPED_TRACE(card.name);
    EXPECT_EQ(kernel_for(card, bf16, 512, 512, 512), card.runs(Backend::sm90) ? "sm90_wgmma" : "sm80_tiled");
    EXPECT_EQ(kernel_for(card, e5m2, 512, 512, 0), "sm80_skinny");
    EXPECT_EQ(kernel_for(card, fp16, std::int64_t{1} << 31, 8, 8), "sm80_scalar");
    EXPECT_EQ(kernel_for(card, fp32, 512, 512, 512), "sm80_tiled");
    EXPECT_EQ(kernel_for(card, int8, 1, 64, 64), "sm80_skinny");
    EXPECT_EQ(kernel_for(card, int8, std::int64_t{1} << 31, 8, 8), "sm80_scalar");
  }
}

}  // namespace
}  // namespace ridgeline::ops::matmul
