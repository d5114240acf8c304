// Windows, caps, slopes, masks and dropout, on inputs whose results are known.
#include <cmath>
#include <limits>

#include "ridgeline/attention.h"
#include "support/known_values.h"

namespace ridgeline {
namespace {

using enum DType;
using testing::DoubleNear;
using testing::Each;
using Values = std::vector<double>;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr std::int64_t kDim = 8;

class AttentionScores : public KnownValues {
 protected:
  // One head, whose row i is all values[i].
  TensorView rows(const Values& values) { return input(fp16, {1, 1, std::ssize(values), kDim}, spread(values, kDim)); }

  static Values spread(const Values& values, std::int64_t columns) {
    Values elements;
    for (const double value : values) elements.insert(elements.end(), columns, value);
    return elements;
  }

  static Values flat(workloads::GuardedTensor& tensor) {
    Values elements;
    for (const Values& row : rows_of(tensor)) elements.insert(elements.end(), row.begin(), row.end());
    return elements;
  }

  static auto near(const Values& values, std::int64_t columns = kDim) {
    return testing::Pointwise(DoubleNear(4e-3), spread(values, columns));
  }

  template <class Check>
  void on_each_kernel(std::string_view op, Check check) {
    for_each_kernel(harness::Rig(GetParam()), op,
                    [&](const std::string& kernel) { check(Context{.device = GetParam(), .kernel = kernel}); });
  }

  // With q = 0, only the options give the scores.
  void expect_means(const Values& values, const AttentionOptions& options, const Values& means) {
    const TensorView q = rows(Values(means.size()));
    const TensorView v = rows(values);
    workloads::GuardedTensor& out = make(fp16, q.shape());
    on_each_kernel("attention", [&](const Context& context) {
      out.poison();
      attention(context, out.view(), q, v, v, options);
      EXPECT_THAT(flat(out), near(means));
    });
  }

  struct Gradients {
    Values dq;
    Values dv;
    Values dmask = {};
  };

  // For q = 0, keys and values of 1, 2 and 6, a dout of 1 / 8 and a scale of 1. dk is then zero.
  void expect_gradients(const TensorView& mask, const Gradients& right) {
    const TensorView q = rows({0, 0, 0});
    const TensorView v = rows({1, 2, 6});
    const TensorView dout = rows(Values(3, 1.0 / kDim));
    const TensorView out = make(fp16, q.shape()).view();
    const TensorView lse = make(fp32, {1, 1, 3}).view();
    attention({.device = GetParam()}, out, q, v, v, {.scale = 1, .lse = lse, .score = {.mask = mask}});
    on_each_kernel("attention_backward", [&](const Context& context) {
      auto& dq = make(fp16, q.shape());
      auto& dk = make(fp16, q.shape());
      auto& dv = make(fp16, q.shape());
      auto& dmask = make(mask.dtype(), mask.shape());
      const AttentionGradients gradients{
          dq.view(), dk.view(), dv.view(), {}, view_if_present(right.dmask.empty() ? nullptr : &dmask)};
      attention_backward(context, gradients, dout, out, lse, q, v, v, {.scale = 1, .score = {.mask = mask}});
      EXPECT_THAT(flat(dq), near(right.dq));
      EXPECT_THAT(flat(dk), Each(0.0));
      EXPECT_THAT(flat(dv), near(right.dv));
      if (!right.dmask.empty()) {
        EXPECT_THAT(flat(dmask), near(right.dmask, 1));
      }
    });
  }
};

TEST_P(AttentionScores, AWindowHasTwoSidesAndCausalClosesTheRight) {
  const Values values{1, 2, 6, 7};
  expect_means(values, {.score = {.window_left = 1, .window_right = 1}}, {1.5, 3, 5, 6.5});
  expect_means(values, {.score = {.window_left = 0}}, {6.5, 7});
  expect_means(values, {.score = {.window_right = 1}}, {0, 1, 1.5, 3, 4, 4});
  expect_means(values, {.causal = true, .score = {.window_left = 1, .window_right = 1}}, {1, 1.5, 4, 6.5});
}

TEST_P(AttentionScores, SlopesCountFromTheQuerysOwnKeyInBothDirections) {
  const AttentionOptions halving{.scale = 9, .score = {.alibi_slopes = input(fp32, {1}, {std::log(2)})}};
  expect_means({7, 0, 0}, halving, {4, 1.75, 1});
  expect_means({7, 0, 0}, halving, {1});
}

// Scaled scores of 8 and 4. Without the cap the result is 0.9820.
TEST_P(AttentionScores, ACapSquashesTheScaledScores) {
  const AttentionOptions options{.scale = 0.5, .score = {.softcap = 2}};
  const TensorView q = rows({1});
  const TensorView k = rows({2, 1});
  const TensorView v = rows({1, 0});
  const TensorView q_offsets = input(int32, {2}, {0, 1});
  const TensorView k_offsets = input(int32, {2}, {0, 2});
  const auto packed = [](const TensorView& x) { return TensorView(x.data(), fp16, {x.shape()[2], 1, kDim}); };
  workloads::GuardedTensor& out = make(fp16, q.shape());
  const auto whole = [&](const Context& context) { attention(context, out.view(), q, k, v, options); };
  const auto in_a_pack = [&](const Context& context) {
    attention_packed(context, packed(out.view()), packed(q), packed(k), packed(v), q_offsets, k_offsets, options);
  };
  expect_rows("attention", out, whole, Each(DoubleNear(0.5176, 1e-3)));
  expect_rows("attention", out, in_a_pack, Each(DoubleNear(0.5176, 1e-3)));
}

TEST_P(AttentionScores, NeitherTheScaleNorTheCapTouchesSlopesMasksOrSinks) {
  const TensorView log_three = input(fp32, {1}, {std::log(3)});
  expect_means({0, 4}, {.scale = 9, .score = {.softcap = 0.1F, .alibi_slopes = log_three}}, {3});
  expect_means({0, 4}, {.scale = 9, .score = {.softcap = 0.1F, .mask = input(fp32, {2}, {0, std::log(3)})}}, {3});
  expect_means({4}, {.scale = 9, .sinks = log_three, .score = {.softcap = 0.1F}}, {1});
}

TEST_P(AttentionScores, AMaskMayHideAWholeRow) {
  const TensorView boolean = input(uint8, {3, 3}, {1, 0, 1, 0, 0, 0, 0, 1, 0});
  const TensorView added = input(fp16, {3, 3}, {0, -kInf, 0, -kInf, -kInf, -kInf, -kInf, 0, -kInf});
  for (const TensorView& mask : {boolean, added}) expect_means({1, 2, 6}, {.score = {.mask = mask}}, {3.5, 0, 2});
  Gradients right{.dq = {6.25, 0, 0}, .dv = {0.5 / kDim, 1.0 / kDim, 0.5 / kDim}};
  expect_gradients(boolean, right);
  right.dmask = {-1.25, 0, 1.25, 0, 0, 0, 0, 0, 0};
  expect_gradients(added, right);
}

// lse is then the penalty alone, from which each weight would seem to be 1.
TEST_P(AttentionScores, ARowOfOneHugePenaltyHasEqualWeights) {
  for (const double penalty : {-1e9, double{std::numeric_limits<float>::lowest()}}) {
    const TensorView mask = input(fp32, {3, 3}, {penalty});
    expect_means({1, 2, 6}, {.score = {.mask = mask}}, {3, 3, 3});
    expect_gradients(mask, {.dq = Values(3, 14.0 / 3),
                            .dv = Values(3, 1.0 / kDim),
                            .dmask = {-2.0 / 3, -1.0 / 3, 1, -2.0 / 3, -1.0 / 3, 1, -2.0 / 3, -1.0 / 3, 1}});
  }
}

TEST_P(AttentionScores, DropoutLeavesLseAloneEvenIfItDropsEverything) {
  const TensorView q = rows({0});
  const TensorView v = rows({1, 2, 6});
  const TensorView seed = input(int32, {2}, {1, 2});
  expect_means({1, 2, 6}, {.score = {.dropout = 0, .dropout_seed = seed}}, {3});
  expect_means({1, 2, 6}, {.score = {.dropout = 1, .dropout_seed = seed}}, {0});
  const TensorView out = make(fp16, q.shape()).view();
  workloads::GuardedTensor& lse = make(fp32, {1, 1, 1});
  const auto run = [&](const Context& context) {
    attention(context, out, q, v, v, {.lse = lse.view(), .score = {.dropout = 1, .dropout_seed = seed}});
  };
  expect_rows("attention", lse, run, Each(DoubleNear(std::log(3), 1e-5)));
}

RIDGELINE_ON_EACH_DEVICE(AttentionScores);

}  // namespace
}  // namespace ridgeline
