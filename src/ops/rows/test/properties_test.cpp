// Seeded problems against the fp64 reference. The rig also finds changed inputs, broken guards and bits that vary.
#include <gmock/gmock.h>

#include <ranges>

#include "harness/workloads/drawn.h"
#include "ops/rows/copy.h"
#include "runtime/elements.h"
#include "support/draw.h"
#include "support/every_kernel.h"

namespace ridgeline::workloads {
namespace {

void expect_right(harness::Rig& rig, const RowsSpec& spec) {
  SCOPED_TRACE(text_of(spec));
  RowsWorkload workload(spec);
  workload.allocate(rig.context().device, Coverage::every_row);
  for_each_kernel(rig, op_name(spec.op), [&](const std::string& kernel) {
    EXPECT_EQ(rig.check_with_graph(workload, harness::ridgeline_on(workload, kernel)).fault, "");
  });
}

using RowProperties = OnEachDevice;

TEST_P(RowProperties, EveryKernelIsRightOnAnyShapeAndStrides) {
  harness::Rig rig(GetParam());
  for (const RowOp op : ops::rows::kOps | std::views::transform(&ops::rows::OpFacts::op)) {
    EXPECT_TRUE(rc::check(std::string(op_name(op)), [&] {
      if (!HasFailure())
        expect_right(rig, draw_rows(kShrinkingRandom, op, 17));  // the first failure's trace names its problem
    }));
  }
}

TEST_P(RowProperties, BackwardPassesFollowTheirForwardPasses) {
  harness::Rig rig(GetParam());
  expect_right(rig, {.op = RowOp::softmax_backward, .shape = {37, 1001}, .train = true});
  expect_right(rig, {.op = RowOp::rms_norm_backward,
                     .shape = {4, 256},
                     .dtype = DType::fp32,
                     .train = true,
                     .residual = true,
                     .sum = true});
}

// Enough rows for several turns, with teams that have no row in the last. Rows in batches take a longer way to the
// next.
TEST_P(RowProperties, TeamsTakeRowAfterRow) {
  harness::Rig rig(GetParam());
  for (const DType dtype : {DType::fp16, DType::fp32}) {
    for (const Dims& shape : {Dims{1201, 1027}, Dims{3, 401, 1024}}) {
      RowsSpec spec{.op = RowOp::rms_norm_backward, .shape = shape, .dtype = dtype, .residual = true, .sum = true};
      spec.x_layout = spec.input_layout = spec.output_layout = {.batch_padding = 8};
      expect_right(rig, spec);
    }
  }
}

TEST_P(RowProperties, ATransposedInputIsReadByItsStrides) {
  harness::Rig rig(GetParam());
  for (const RowOp op : ops::rows::kOps | std::views::transform(&ops::rows::OpFacts::op))
    expect_right(rig, {.op = op, .shape = {64, 128}, .x_layout = {.strides = {1, 64}}});
}

RIDGELINE_ON_EACH_DEVICE(RowProperties);

TEST(RowWorkloads, CountEachPassesBytes) {
  const auto bytes = [](RowOp op, bool train, bool residual) {
    return RowsWorkload({.op = op, .shape = {10, 100}, .train = train, .residual = residual}).bytes();
  };
  EXPECT_EQ(bytes(RowOp::add, false, false), 3 * 2000);
  EXPECT_EQ(bytes(RowOp::swiglu_backward, true, false), 8 * 2000);
  EXPECT_EQ(bytes(RowOp::rope, false, false), 3 * 2000);
  EXPECT_EQ(bytes(RowOp::row_sum, false, false), 2000 + 40);
  EXPECT_EQ(bytes(RowOp::rms_norm, false, true), (3 * 2000) + 200);
  EXPECT_EQ(bytes(RowOp::softmax_backward, true, false), 5 * 2000);
  EXPECT_EQ(bytes(RowOp::rms_norm_backward, true, true), (7 * 2000) + (3 * 200));
}

using GpuRowCopy = GpuTest;

// A floor that skipped bytes would be too low.
TEST_F(GpuRowCopy, MovesEveryByteAndNoMore) {
  const Device device = cuda_device(0);
  for (const std::int64_t count : {1, 257, 1000003, 20000001}) {
    std::array<GuardedTensor, 3> tensors{GuardedTensor({"a", DType::fp16, {count}}),
                                         GuardedTensor({"b", DType::fp16, {count}}),
                                         GuardedTensor({"out", DType::fp16, {count}})};
    auto& [a, b, out] = tensors;
    for (std::uint64_t seed = 0; GuardedTensor& tensor : tensors) {
      tensor.allocate(device);
      tensor.fill({}, ++seed);
    }
    ops::rows::copy({.device = device}, out.view().data(), std::array<const void*, 2>{a.view().data(), b.view().data()},
                    2 * count);
    out.download();
    const auto bits = [](const GuardedTensor& tensor) {
      return static_cast<const std::uint16_t*>(tensor.host_view().data());
    };
    std::vector<std::uint16_t> expected(static_cast<std::size_t>(count));
    std::transform(bits(a), bits(a) + count, bits(b), expected.begin(), std::bit_xor<std::uint16_t>{});
    EXPECT_TRUE(std::equal(expected.begin(), expected.end(), bits(out))) << count;
    EXPECT_FALSE(out.first_broken_guard().has_value()) << count;
  }
}

}  // namespace
}  // namespace ridgeline::workloads
