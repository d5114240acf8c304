// Results that are known exactly, and what PyTorch gives for infinities and NaN.
#include <gmock/gmock.h>

#include <cmath>
#include <deque>
#include <limits>

#include "ops/rows/ops.h"
#include "ridgeline/rows.h"
#include "runtime/elements.h"
#include "support/every_kernel.h"

namespace ridgeline {
namespace {

using ops::rows::Op;
using ops::rows::op_name;
using testing::Each;
using testing::ElementsAre;
using testing::IsNan;
using Values = std::vector<double>;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// One for each layout, and one that only a cluster or a stream takes.
constexpr std::array<std::size_t, 4> kLengths{5, 512, 4097, 40000};
constexpr std::array kDTypes{DType::fp16, DType::bf16, DType::fp32};

Values with_last(Values values, double last) {
  values.back() = last;
  return values;
}

class RowValues : public OnEachDevice {
 protected:
  TensorView input(const Values& values, DType dtype, const Dims& shape = {}) {
    auto& tensor = make(dtype, shape.empty() ? Dims{std::ssize(values)} : shape);
    for (std::int64_t i = 0; const double value : values) {
      store_float(tensor.host_view().data(), dtype, i++, static_cast<float>(value));
    }
    tensor.upload();
    return tensor.view();
  }

  // Gives expect() what each kernel of the op writes, when call(context, out) runs it.
  template <class Call, class Expect>
  void check(Op op, DType dtype, const Dims& shape, Call call, Expect expect) {
    const harness::Rig rig(GetParam());
    auto& out = make(dtype, shape);
    for_each_kernel(rig, op_name(op), [&](const std::string& kernel) {
      SCOPED_TRACE(concat(dtype, ' ', shape));
      Context context{.device = GetParam(), .kernel = kernel};
      out.poison();
      call(context, out.view());
      out.download();
      Values values(static_cast<std::size_t>(out.columns()));
      out.read_row(0, values);
      expect(values);
      EXPECT_FALSE(out.first_broken_guard().has_value());
    });
  }

  template <class Matcher>
  void expect_softmax(const Values& row, DType dtype, const Matcher& matcher) {
    const TensorView x = input(row, dtype);
    check(
        Op::softmax, dtype, x.shape(), [&](const Context& context, const TensorView& out) { softmax(context, out, x); },
        [&](const Values& out) { EXPECT_THAT(out, matcher); });
  }

  template <class Matcher>
  void expect_rms_norm(const Values& row, DType dtype, const Matcher& matcher) {
    const TensorView x = input(row, dtype);
    const TensorView weight = input(Values(row.size(), 1), dtype);
    check(
        Op::rms_norm, dtype, x.shape(),
        [&](const Context& context, const TensorView& out) { rms_norm(context, out, x, weight); },
        [&](const Values& out) { EXPECT_THAT(out, matcher); });
  }

  template <class Matcher>
  void expect_row_sum(const Values& row, DType dtype, const Matcher& matcher) {
    const TensorView x = input(row, dtype);
    check(
        Op::row_sum, DType::fp32, {}, [&](const Context& context, const TensorView& out) { row_sum(context, out, x); },
        [&](const Values& out) { EXPECT_THAT(out, ElementsAre(matcher)); });
  }

  template <class Body>
  static void for_each_row_kind(Body body) {
    for (const DType dtype : kDTypes) {
      for (const std::size_t length : kLengths) body(length, dtype);
    }
  }

 private:
  workloads::GuardedTensor& make(DType dtype, const Dims& shape) {
    auto& tensor = tensors_.emplace_back(workloads::TensorSpec{"tensor", dtype, shape});
    tensor.allocate(GetParam());
    return tensor;
  }

  std::deque<workloads::GuardedTensor> tensors_;
};

TEST_P(RowValues, AddStopsAtALengthOffTheVectorWidth) {
  const TensorView x = input({1, 2, 3, 4, 5, 6, 7, 8, 9}, DType::fp32);
  check(
      Op::add, DType::fp32, {9}, [&](const Context& context, const TensorView& out) { add(context, out, x, x); },
      [](const Values& out) { EXPECT_THAT(out, ElementsAre(2, 4, 6, 8, 10, 12, 14, 16, 18)); });
}

TEST_P(RowValues, SwigluSurvivesAnExponentialThatOverflows) {
  const TensorView gate = input({-1000, 0, 1000}, DType::fp32);
  const TensorView up = input({2, 2, 2}, DType::fp32);
  const TensorView dup = input({0, 0, 0}, DType::fp32);
  check(
      Op::swiglu, DType::fp32, {3},
      [&](const Context& context, const TensorView& out) { swiglu(context, out, gate, up); },
      [](const Values& out) { EXPECT_THAT(out, ElementsAre(0, 0, 2000)); });
  check(
      Op::swiglu_backward, DType::fp32, {3},
      [&](const Context& context, const TensorView& dgate) { swiglu_backward(context, dgate, dup, up, gate, up); },
      [](const Values& dgate) { EXPECT_THAT(dgate, ElementsAre(0, 2, 4)); });
}

TEST_P(RowValues, GegluSurvivesACubeThatOverflows) {
  const TensorView gate = input({-1e15, 0, 0x1p50}, DType::fp32);
  const TensorView up = input({2, 2, 2}, DType::fp32);
  const TensorView dup = input({0, 0, 0}, DType::fp32);
  for (const bool approximate : {false, true}) {
    check(
        Op::geglu, DType::fp32, {3},
        [&](const Context& context, const TensorView& out) { geglu(context, out, gate, up, {approximate}); },
        [](const Values& out) { EXPECT_THAT(out, ElementsAre(0, 0, 0x1p51)); });
    check(
        Op::geglu_backward, DType::fp32, {3},
        [&](const Context& context, const TensorView& dgate) {
          geglu_backward(context, dgate, dup, up, gate, up, {approximate});
        },
        [](const Values& dgate) { EXPECT_THAT(dgate, ElementsAre(0, testing::DoubleNear(2, 1e-5), 4)); });
  }
}

TEST_P(RowValues, LayerNormSurvivesALargeMean) {
  for (const std::size_t length : {6, 512, 4098, 40000}) {
    Values row(length, 30000.25);
    const TensorView constant = input(row, DType::fp32);
    for (std::size_t i = 0; i < length; i += 2) row[i] += 16;
    const TensorView alternating = input(row, DType::fp32);
    const TensorView weight = input(Values(length, 1), DType::fp32);
    for (const TensorView* x : {&constant, &alternating}) {
      check(
          Op::layer_norm, DType::fp32, x->shape(),
          [&](const Context& context, const TensorView& out) { layer_norm(context, out, *x, weight); },
          [&](const Values& out) {
            const double first = x == &constant ? 0 : 1;
            EXPECT_NEAR(out.front(), first, first * 1e-3);
            EXPECT_NEAR(out.back(), -first, first * 1e-3);
          });
    }
  }
}

TEST_P(RowValues, RopeCopiesWhatItDoesNotTurn) {
  const TensorView x = input({1, 2, 3, 4, kInf, 6}, DType::bf16);
  const TensorView cos = input({1, 0}, DType::bf16);
  const TensorView sin = input({0, 1}, DType::bf16);
  for (const bool interleaved : {false, true}) {
    check(
        Op::rope, DType::bf16, {6},
        [&](const Context& context, const TensorView& out) { rope(context, out, x, cos, sin, {interleaved}); },
        [&](const Values& out) {
          EXPECT_EQ(out, (interleaved ? Values{1, 2, -4, 3, kInf, 6} : Values{1, -4, 3, 2, kInf, 6}));
        });
  }
}

TEST_P(RowValues, RopePairsAColumnWithThatOfTheOtherHalf) {
  const TensorView x = input({1, 2, 3, 4}, DType::bf16);
  const TensorView cos = input({1, 0}, DType::bf16);
  const TensorView sin = input({0, 1}, DType::bf16);
  check(
      Op::rope, DType::bf16, {4},
      [&](const Context& context, const TensorView& out) { rope(context, out, x, cos, sin); },
      [](const Values& out) { EXPECT_THAT(out, ElementsAre(1, -4, 3, 2)); });
  check(
      Op::rope_backward, DType::bf16, {4},
      [&](const Context& context, const TensorView& dx) { rope_backward(context, dx, x, cos, sin); },
      [](const Values& dx) { EXPECT_THAT(dx, ElementsAre(1, 4, 3, -2)); });
}

TEST_P(RowValues, RopeTakesAnglesForEachHalf) {
  const TensorView x = input({1, 2, 3, 4}, DType::bf16);
  const TensorView cos = input({1, 0, 2, 3}, DType::bf16);
  const TensorView sin = input({0, 1, 5, 2}, DType::bf16);
  check(
      Op::rope, DType::bf16, {4},
      [&](const Context& context, const TensorView& out) { rope(context, out, x, cos, sin); },
      [](const Values& out) { EXPECT_THAT(out, ElementsAre(1, -4, 11, 16)); });
  check(
      Op::rope_backward, DType::bf16, {4},
      [&](const Context& context, const TensorView& dx) { rope_backward(context, dx, x, cos, sin); },
      [](const Values& dx) { EXPECT_THAT(dx, ElementsAre(16, 8, 6, 10)); });
}

TEST_P(RowValues, SoftmaxGivesMaskedEntriesZero) {
  for_each_row_kind([&](std::size_t length, DType dtype) {
    for (const double mask : {-kInf, dtype == DType::fp16 ? -65504 : -3e38}) {
      expect_softmax(with_last(Values(length, mask), 0), dtype, with_last(Values(length, 0), 1));
    }
  });
}

TEST_P(RowValues, SoftmaxTakesValuesOfAnySize) {
  for (const double value : {double{std::numeric_limits<float>::lowest()}, -1e9, 3e38}) {
    expect_softmax(Values(4096, value), DType::fp32, Each(testing::DoubleNear(1.0 / 4096, 1e-9)));
  }
}

TEST_P(RowValues, SoftmaxGivesNanWhereNoValueIsRight) {
  for_each_row_kind([&](std::size_t length, DType dtype) {
    expect_softmax(Values(length, -kInf), dtype, Each(IsNan()));
    for (const double last : {kInf, kNan}) expect_softmax(with_last(Values(length, 1), last), dtype, Each(IsNan()));
  });
}

TEST_P(RowValues, RmsNormSpreadsNanButNotInfinity) {
  for_each_row_kind([&](std::size_t length, DType dtype) {
    expect_rms_norm(Values(length, 0), dtype, Each(0));
    expect_rms_norm(with_last(Values(length, 1), kNan), dtype, Each(IsNan()));
    expect_rms_norm(with_last(Values(length, 1), kInf), dtype,
                    testing::Pointwise(testing::NanSensitiveDoubleEq(), with_last(Values(length, 0), kNan)));
  });
}

TEST_P(RowValues, RmsNormDoesNotRoundTheSum) {
  const TensorView x = input(Values(256, 60000), DType::fp16);
  const TensorView weight = input(Values(256, 1), DType::fp16);
  check(
      Op::rms_norm, DType::fp16, {256},
      [&](const Context& context, const TensorView& out) { rms_norm(context, out, x, weight, {.residual = x}); },
      [](const Values& out) { EXPECT_THAT(out, Each(1)); });
}

TEST_P(RowValues, RowSumAddsInFp32) {
  expect_row_sum({}, DType::fp16, 0);
  for_each_row_kind([&](std::size_t length, DType dtype) {
    Values row(length, 256);
    expect_row_sum(row, dtype, 256 * static_cast<double>(length));
    expect_row_sum(with_last(row, kInf), dtype, kInf);
    row.front() = -kInf;
    expect_row_sum(with_last(row, kInf), dtype, IsNan());
  });
}

RIDGELINE_ON_EACH_DEVICE(RowValues);

}  // namespace
}  // namespace ridgeline
