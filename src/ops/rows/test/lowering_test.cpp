#include <gtest/gtest.h>

#include "ops/rows/test/problem_on.h"

namespace ridgeline::ops::rows {
namespace {

using enum DType;

Problem softmax_of(const TensorView& x, const TensorView& out) { return lower(Op::softmax, {.by_role = {&x, &out}}); }
Problem softmax_of(const TensorView& x) { return softmax_of(x, unbacked(x.dtype(), x.shape())); }

TEST(RowLowering, LeadingDimensionsMergeInAnyOrder) {
  const TensorView permuted = unbacked(fp16, {4, 1, 6, 64}, {64, 7, 256, 1});
  const Problem problem = softmax_of(permuted, permuted);
  EXPECT_EQ(problem.rows, 24);
  EXPECT_EQ(problem.inner_rank, 0);
  EXPECT_EQ(problem.row_stride[kX], 64);
}

TEST(RowLowering, ASliceOfAFusedProjectionStaysVectorised) {
  const Problem problem = softmax_of(unbacked(bf16, {7, 16, 128}, {4096, 128, 1}));
  EXPECT_EQ(problem.layout, Layout::aligned);
  EXPECT_EQ(problem.offsets_of((3 * 16) + 5)[kX], (3 * 4096) + (5 * 128));
  EXPECT_EQ(problem.offsets_of((3 * 16) + 5)[kOut], ((3 * 16) + 5) * 128);
}

TEST(RowLowering, OddLengthsStayVectorised) {
  for (const std::int64_t columns : {127, 4097, 32769}) {
    EXPECT_EQ(softmax_of(unbacked(fp16, {5, 3, columns})).layout, Layout::peeled);
  }
}

TEST(RowLowering, RowsThatAlignDifferentlyAreStrided) {
  EXPECT_EQ(softmax_of(unbacked(fp16, {4, 256}, {}, 1)).layout, Layout::strided);
  EXPECT_EQ(softmax_of(unbacked(fp16, {4, 255}, {256, 1})).layout, Layout::strided);
  EXPECT_EQ(softmax_of(unbacked(fp32, {64, 128}, {1, 64})).layout, Layout::strided);
}

TEST(RowLowering, AddTakesTensorsThatLieAlikeAsOneRow) {
  const Problem problem = problem_on(Op::add, unbacked(fp16, {3, 8, 5}, {1, 15, 3}), fp16);
  EXPECT_EQ(problem.rows, 1);
  EXPECT_EQ(problem.columns, 120);
  EXPECT_EQ(problem.layout, Layout::aligned);
}

TEST(RowLowering, OffsetsPass32Bits) {
  const Problem problem = softmax_of(unbacked(fp32, {669, 128, 50259}, {129 * 50259, 50259, 1}));
  EXPECT_EQ(problem.offsets_of(problem.rows - 1)[kX], ((668LL * 129) + 127) * 50259);
  EXPECT_EQ(softmax_of(unbacked(fp16, {2200000000, 1})).rows, 2200000000);
}

}  // namespace
}  // namespace ridgeline::ops::rows
