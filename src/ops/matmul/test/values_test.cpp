// Products that are known exactly, on every kernel. Most are faults that other libraries have had.
#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "ridgeline/matmul.h"
#include "support/known_values.h"

namespace ridgeline {
namespace {

using enum DType;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

class MatmulValues : public KnownValues {
 protected:
  template <class Matcher>
  void expect_product(DType dtype, const Dims& shape, const TensorView& a, const TensorView& b,
                      const MatmulOptions& options, const Matcher& row_matcher) {
    workloads::GuardedTensor& out = make(dtype, shape);
    expect_rows(
        "matmul", out, [&](const Context& context) { matmul(context, out.view(), a, b, options); }, row_matcher);
  }
};

TEST_P(MatmulValues, AnEmptySumIsZero) {
  for (const DType dtype : {fp32, fp16, e4m3}) {
    expect_product(fp32, {3, 2, 3}, {nullptr, dtype, {3, 2, 0}}, {nullptr, dtype, {3, 0, 3}}, {}, Each(0.0));
  }
}

TEST_P(MatmulValues, AnEmptySumKeepsItsBias) {
  for (const DType dtype : {fp32, bf16}) {
    expect_product(dtype, {2, 1, 1}, {nullptr, dtype, {2, 1, 0}}, {nullptr, dtype, {2, 0, 1}},
                   {.bias = input(dtype, {1}, {1})}, Each(1.0));
  }
}

TEST_P(MatmulValues, Int8IsExactForAFewRows) {
  for (const std::int64_t m : {0, 1, 8}) {
    expect_product(int32, {m, 64}, input(int8, {m, 64}, {-128, 127}), input(int8, {64, 64}, {-128}), {},
                   Each(32.0 * 128));
  }
}

TEST_P(MatmulValues, Fp8LosesNoBitsOverALongSum) {
  const TensorView a = input(e5m2, {512, 8192}, {1.0 / 32});
  expect_product(fp32, {512, 512}, a, input(e5m2, {512, 8192}, {3}).transposed(), {}, Each(768.0));
}

TEST_P(MatmulValues, EveryFp8CodeKeepsItsValue) {
  constexpr int kCodes = 256;
  constexpr int kDepth = 4;  // a code takes each place in a register
  for (const auto& [dtype, format] : {std::pair{e4m3, __NV_E4M3}, {e5m2, __NV_E5M2}}) {
    std::vector<double> values;
    std::vector<testing::Matcher<double>> sums;
    for (int code = 0; code < kCodes; ++code) {
      const double value = __half2float(__nv_cvt_fp8_to_halfraw(static_cast<__nv_fp8_storage_t>(code), format));
      if (std::isinf(value)) continue;  // making the input would saturate it
      values.insert(values.end(), kDepth, value);
      sums.push_back(testing::NanSensitiveDoubleEq(kDepth * value));
    }
    expect_product(fp32, {1, std::ssize(sums)}, input(dtype, {1, kDepth}, {1}),
                   input(dtype, {std::ssize(sums), kDepth}, values).transposed(), {}, testing::ElementsAreArray(sums));
  }
}

// Each small term is less than the last bit that Hopper's fp8 accumulator keeps of the first.
TEST_P(MatmulValues, ExactFp8KeepsSmallTermsAfterALargeOne) {
  std::vector<double> row(128, 0.0);
  row.front() = 256;
  row.resize(1024, 1.0 / 8);
  const TensorView a = input(e4m3, {16, 1024}, row);
  expect_product(fp32, {16, 16}, a, a.transposed(), {}, Each((256.0 * 256) + (896.0 / 64)));
}

TEST_P(MatmulValues, Fp32IsNotRoundedToTf32) {
  const double value = 1 + std::ldexp(1, -15);
  expect_product(fp32, {128, 128}, input(fp32, {128, 128}, {value}), input(fp32, {128, 128}, {1}), {},
                 Each(128 * value));
}

TEST_P(MatmulValues, Fp64KeepsWhatFp32WouldLose) {
  const double value = 1 + std::ldexp(1, -40);
  expect_product(fp64, {24, 40}, input(fp64, {24, 128}, {value}), input(fp64, {128, 40}, {1}),
                 {.bias = input(fp64, {40}, {-128})}, Each(std::ldexp(1, -33)));
}

// The halves nearly cancel, and fp32 cannot count to either in ones.
TEST_P(MatmulValues, ScaledInt8IsSummedExactlyFirst) {
  std::vector<double> row(8192, 127);
  row.resize(16384, -127);
  row.back() = -128;
  expect_product(fp32, {16, 16}, input(int8, {16, 16384}, row), input(int8, {16384, 16}, {127}),
                 {.scale_a = input(fp32, {}, {0.5})}, Each(-63.5));
}

TEST_P(MatmulValues, ScalesComeBeforeTheBiasAndTheBiasBeforeTheActivation) {
  const MatmulOptions options{.bias = input(bf16, {2}, {1, -20}),
                              .activation = Activation::leaky_relu,
                              .scale_a = input(fp32, {}, {0.5}),
                              .scale_b = input(fp32, {2}, {1, 2}),
                              .negative_slope = 0.25};
  expect_product(fp16, {3, 2}, input(e4m3, {3, 16}, {1}), input(e5m2, {16, 2}, {1}), options, ElementsAre(9, -1));
}

TEST_P(MatmulValues, ActivationsKeepNanAndSaturate) {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  const TensorView one = input(fp16, {1, 1}, {1});
  const TensorView b = input(fp16, {1, 5}, {std::nan(""), kInf, -60000, 60000, 1});
  const auto expect = [&](Activation activation, double at_one) {
    expect_product(fp32, {1, 5}, one, b, {.activation = activation},
                   ElementsAre(IsNan(), kInf, 0, 60000, DoubleNear(at_one, 1e-6)));
  };
  expect(Activation::relu, 1);
  expect(Activation::gelu, 0.5 * (1 + std::erf(std::sqrt(0.5))));
  expect(Activation::silu, 1 / (1 + std::exp(-1.0)));
}

RIDGELINE_ON_EACH_DEVICE(MatmulValues);

}  // namespace
}  // namespace ridgeline
