#include <gmock/gmock.h>

#include <limits>
#include <vector>

#include "ridgeline/ridgeline.h"
#include "support/errors.h"

namespace ridgeline {
namespace {

class RowArguments : public testing::Test {
 protected:
  // A view of memory that no other shares.
  TensorView tensor(const Dims& shape, DType dtype = DType::fp16) {
    return {blocks_.emplace_back(64).data(), dtype, shape};
  }

  template <class Call>
  static void expect_refusal(Call call, const std::string& text) {
    EXPECT_THAT(call, fails_with<InvalidArgument>(text));
  }

  const Context cpu_;

 private:
  std::vector<std::vector<double>> blocks_;
};

TEST_F(RowArguments, ShapesAndDtypesMustAgree) {
  const TensorView x = tensor({2, 8});
  expect_refusal([&] { add(cpu_, tensor({2, 8}), x, tensor({8})); }, "add: x is [2, 8] but y is [8]");
  expect_refusal([&] { softmax(cpu_, tensor({2, 8}, DType::fp32), x); }, "softmax: x is fp16 but out is fp32");
  expect_refusal([&] { softmax_backward(cpu_, tensor({2, 8}), tensor({8, 2}), x); }, "y is [2, 8] but dy is [8, 2]");
  expect_refusal([&] { rms_norm(cpu_, tensor({2, 8}), x, tensor({8}), {.residual = tensor({2, 8}, DType::bf16)}); },
                 "x is fp16 but residual is bf16");
  expect_refusal([&] { rms_norm(cpu_, tensor({2, 8}), x, tensor({8}), {.sum = tensor({16})}); }, "sum is [16]");
  expect_refusal([&] { rms_norm_backward(cpu_, tensor({2, 8}), {}, x, x, tensor({8}), {.dsum = tensor({2})}); },
                 "dsum is [2]");
}

TEST_F(RowArguments, OnlyFloatingPointRowsAreTaken) {
  expect_refusal([&] { softmax(cpu_, tensor({4}, DType::fp64), tensor({4}, DType::fp64)); },
                 "x is fp64; it must be fp16, bf16 or fp32");
  expect_refusal([&] { softmax(cpu_, tensor({}), tensor({})); }, "x has no dimensions");
}

TEST_F(RowArguments, RowSumGivesOneFp32ValueARow) {
  expect_refusal([&] { row_sum(cpu_, tensor({2, 1}, DType::fp32), tensor({2, 8})); }, "out must be [2]");
  expect_refusal([&] { row_sum(cpu_, tensor({2}), tensor({2, 8})); }, "out is fp16; it must be fp32");
}

TEST_F(RowArguments, RopeNeedsAnAngleForEachPairOfColumns) {
  const TensorView x = tensor({2, 8});
  const TensorView half = tensor({2, 4});
  expect_refusal([&] { rope(cpu_, tensor({2, 9}), tensor({2, 9}), half, half); }, "its last dimension must be even");
  expect_refusal([&] { rope(cpu_, tensor({2, 8}), x, tensor({3, 4}), x); }, "may differ only in their last dimension");
  expect_refusal([&] { rope(cpu_, tensor({2, 8}), x, tensor({2, 5}), tensor({2, 5})); }, "turn an even number");
  expect_refusal([&] { rope(cpu_, tensor({2, 8}), x, half, half, {.rotary_dim = 6}); },
                 "6 are to be turned, and cos has 4");
  expect_refusal([&] { rope_backward(cpu_, tensor({2, 8}), x, half, tensor({4})); }, "cos is [2, 4] but sin is [4]");
  expect_refusal([&] { rope(cpu_, x, x, half, half); }, "out overlaps x");
}

TEST_F(RowArguments, WeightsAndEpsAreChecked) {
  const TensorView x = tensor({2, 8});
  const TensorView out = tensor({2, 8});
  expect_refusal([&] { rms_norm(cpu_, out, x, tensor({1, 8})); }, "weight must be [8]");
  expect_refusal([&] { rms_norm(cpu_, out, x, tensor({8}, DType::bf16)); }, "weight must be fp32 or have x's dtype");
  expect_refusal([&] { rms_norm_backward(cpu_, out, tensor({8}), x, x, tensor({8}, DType::fp32)); },
                 "weight is fp32 but dweight is fp16");
  for (const float eps : {-1.0F, std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity()}) {
    expect_refusal([&] { rms_norm(cpu_, out, x, tensor({8}), {.eps = eps}); }, "it must be finite and not negative");
  }
}

TEST_F(RowArguments, OutputsNeedMemoryOfTheirOwn) {
  const TensorView x = tensor({2, 8});
  const TensorView dy = tensor({2, 8});
  const TensorView weight = tensor({8});
  expect_refusal([&] { softmax_backward(cpu_, dy, dy, x); }, "dx overlaps dy");
  expect_refusal([&] { rms_norm_backward(cpu_, dy, {}, dy, x, weight); }, "dx overlaps dy");
  expect_refusal([&] { rms_norm_backward(cpu_, tensor({2, 8}), weight, dy, x, weight); }, "dweight overlaps weight");
  expect_refusal([&] { rms_norm(cpu_, dy, x, weight, {.sum = dy}); }, "out overlaps sum");
}

TEST_F(RowArguments, AGpuKernelIsRefusedOnTheCpu) {
  EXPECT_THAT([&] { softmax({.kernel = "sm80_warp"}, tensor({8}), tensor({8})); },
              fails_with<Unsupported>("sm80_warp: its back end does not run on this device"));
}

}  // namespace
}  // namespace ridgeline
