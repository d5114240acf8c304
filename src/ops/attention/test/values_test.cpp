#include <cmath>
#include <limits>

#include "ridgeline/attention.h"
#include "support/known_values.h"

namespace ridgeline {
namespace {

using enum DType;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

constexpr double kInf = std::numeric_limits<double>::infinity();

class AttentionValues : public KnownValues {
 protected:
  // One head of 8 columns, whose row i is all values[i].
  TensorView rows(const std::vector<double>& values) {
    std::vector<double> elements;
    for (const double value : values) elements.insert(elements.end(), 8, value);
    return input(fp16, {1, 1, std::ssize(values), 8}, elements);
  }

  template <class Matcher>
  void expect_out(const TensorView& q, const TensorView& k, const TensorView& v, const AttentionOptions& options,
                  const Matcher& matcher) {
    workloads::GuardedTensor& out = make(fp16, q.shape());
    expect_rows(
        "attention", out, [&](const Context& context) { attention(context, out.view(), q, k, v, options); },
        Each(matcher));
  }
};

TEST_P(AttentionValues, CausalLinesUpWithTheLastKeyAndAWindowCountsItsOwn) {
  const TensorView k = rows({0, 0, 0, 0});
  expect_out(rows({0}), k, rows({1, 2, 4, 9}), {.causal = true}, 4.0);
  expect_out(rows({0}), k, rows({1, 2, 4, 9}), {.causal = true, .window = 2}, 6.5);
}

TEST_P(AttentionValues, AQueryThatSeesNoKeyGivesZeroAndAnLseOfMinusInfinity) {
  const TensorView q = rows({1, 1, 0});
  const TensorView one = rows({1});
  const TensorView out = make(fp16, q.shape()).view();
  workloads::GuardedTensor& lse = make(fp32, {1, 1, 3});
  const auto run = [&](const Context& context) {
    attention(context, out, q, one, one, {.causal = true, .lse = lse.view()});
  };
  expect_rows("attention", lse, run, ElementsAre(-kInf, -kInf, DoubleNear(0, 1e-6)));
  expect_out(q, one, rows({0}), {.causal = true}, 0.0);
  expect_out(q, rows({}), rows({}), {}, 0.0);
}

TEST_P(AttentionValues, ASinkIsAnUnscaledScoreWithoutAValue) {
  const TensorView zero = rows({0});
  expect_out(zero, zero, rows({8}), {.scale = 5, .sinks = input(fp32, {1}, {std::log(3)})}, DoubleNear(2, 4e-3));
  expect_out(zero, zero, rows({8}), {.sinks = input(fp32, {1}, {-kInf})}, 8.0);
}

TEST_P(AttentionValues, ErrorDoesNotGrowWithTheKeys) {
  for (const DType dtype : {fp16, e4m3}) {
    const TensorView ones = input(dtype, {1, 1, 131072, 64}, {1});
    expect_out(input(dtype, {1, 1, 1, 64}, {0}), ones, ones, {}, 1.0);
  }
}

// Keys are visited in steps, so the peak is met after smaller scores in one order and before them in the other.
TEST_P(AttentionValues, AHugeScoreAtEitherEndTakesAllTheWeight) {
  for (const std::size_t at : {0U, 499U}) {
    std::vector<double> keys(500, -50);
    keys[at] = 50;
    expect_out(rows({100}), rows(keys), rows(keys), {}, 50.0);
  }
}

TEST_P(AttentionValues, NanInAKeyIsNotHidden) {
  expect_out(rows({1}), rows({1, std::nan("")}), rows({1, 1}), {}, IsNan());
}

TEST_P(AttentionValues, BadOffsetsOnACardGiveNan) {
  if (GetParam() == cpu_device()) GTEST_SKIP() << "the CPU refuses them";
  const TensorView x = input(fp16, {6, 1, 8}, {1});
  const TensorView good = input(int32, {3}, {0, 2, 6});
  for (const double last : {1.0, 7.0, 2e9}) {
    const TensorView bad = input(int32, {3}, {0, 2, last});
    workloads::GuardedTensor& out = make(fp16, x.shape());
    const auto run = [&](const Context& context) {
      attention_packed(context, out.view(), x, x, x, good, good);  // or the poison would pass for the answer
      attention_packed(context, out.view(), x, x, x, good, bad);
    };
    expect_rows("attention", out, run, Each(IsNan()));
  }
}

RIDGELINE_ON_EACH_DEVICE(AttentionValues);

}  // namespace
}  // namespace ridgeline
