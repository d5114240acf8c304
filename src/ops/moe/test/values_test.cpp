// Results that are known without the reference, in every format and on every kernel.
#include <gmock/gmock.h>

#include <cmath>
#include <functional>

#include "ops/moe/test/known_experts.h"

namespace ridgeline {
namespace {

using enum DType;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using workloads::GuardedTensor;
using workloads::kMoeFormats;
using workloads::MoeFormat;
using Rows = std::vector<std::vector<double>>;

// What gpt-oss's activation gives once both its inputs are past the limit: 7 * sigmoid(1.702 * 7) * (7 + 1).
constexpr double kClamped = 56;

auto all_near(double value) { return Each(DoubleNear(value, 0.01 * std::abs(value))); }

class MoeValues : public KnownExperts {
 protected:
  // For a token of ones, every output of every expert is kClamped.
  Experts saturated(const MoeFormat& format, std::int64_t count, std::int64_t width = 64) {
    return {weights(format, {count, 64, width}, {1.5}), weights(format, {count, width, 32}, {1.0 / 32})};
  }

  // Calls check(rows) with each kernel's output.
  void for_each_result(const Dims& shape, const std::function<void(const Context&, const TensorView&)>& run,
                       const std::function<void(const Rows&)>& check) {
    GuardedTensor& out = make(fp32, shape);
    harness::Rig rig(GetParam());
    for_each_kernel(rig, "moe", [&](const std::string& kernel) {
      Context context = rig.context();
      context.kernel = kernel;
      out.poison();
      run(context, out.view());
      check(rows_of(out));
    });
  }

  void expect_result(const Experts& experts, const TensorView& x, const TensorView& ids,
                     const TensorView& route_weights, const testing::Matcher<const Rows&>& matcher) {
    for_each_result(
        x.shape(),
        [&](const Context& context, const TensorView& out) {
          moe_experts(context, out, x, ids, route_weights, experts);
        },
        [&](const Rows& rows) { EXPECT_THAT(rows, matcher); });
  }

  TensorView ones(const Dims& shape) { return input(bf16, shape, {1}); }
};

TEST_P(MoeValues, ClampsInEveryFormat) {
  for (const MoeFormat& format : kMoeFormats) {
    SCOPED_TRACE(format.name);
    // A gate of -96 has no lower clamp, so its sigmoid vanishes.
    std::vector<double> tokens(64, 1);
    tokens.resize(128, -1);
    expect_result(saturated(format, 1), input(bf16, {2, 64}, tokens), input(int32, {2, 1}, {0}), ones({2, 1}),
                  ElementsAre(all_near(kClamped), Each(DoubleNear(0, 1e-5))));
  }
}

TEST_P(MoeValues, WeighsTheSecondBiasToo) {
  for (const MoeFormat& format : kMoeFormats) {
    SCOPED_TRACE(format.name);
    const Experts experts{weights(format, {6, 64, 64}, {0}), weights(format, {6, 64, 32}, {0}), {}, ones({6, 64})};
    const TensorView x = ones({3, 64});
    const TensorView router = input(bf16, {6, 64}, {0.25, -0.5, 0.125, 0, 0.25});
    for_each_result(
        x.shape(), [&](const Context& context, const TensorView& out) { moe(context, out, x, router, experts); },
        [](const Rows& rows) { EXPECT_THAT(rows, Each(Each(DoubleNear(1, 1e-5)))); });
  }
}

TEST_P(MoeValues, AnIdOfMinusOneAddsExactlyNothing) {
  for (const MoeFormat& format : kMoeFormats) {
    SCOPED_TRACE(format.name);
    const Experts experts = saturated(format, 3);
    for (const std::int64_t tokens : {16, 128}) {
      const auto expect = [&](const std::vector<double>& ids, const std::vector<double>& outputs) {
        std::vector<testing::Matcher<const std::vector<double>&>> rows;
        while (std::ssize(rows) < tokens) rows.emplace_back(all_near(outputs[rows.size() % outputs.size()]));
        expect_result(experts, ones({tokens, 64}), input(int32, {tokens, 2}, ids), ones({tokens, 2}),
                      testing::ElementsAreArray(rows));
      };
      expect({0, 2, -1, -1}, {2 * kClamped, 0});
      expect({-1}, {0});
    }
  }
}

TEST_P(MoeValues, WritesEveryOutputThoughExpertsAreIdleOrAbsent) {
  for (const MoeFormat& format : kMoeFormats) {
    SCOPED_TRACE(format.name);
    const TensorView ids = input(int32, {8, 1}, {0, 2, 0, 0, 2, 0, 2, 0});
    expect_result(saturated(format, 3), ones({8, 64}), ids, ones({8, 1}), Each(all_near(kClamped)));
    expect_result(saturated(format, 0), ones({8, 64}), ids, ones({8, 1}), Each(Each(0)));
  }
}

// 2880 is 22.5 steps of 128, and NaN lies all round each tensor.
TEST_P(MoeValues, ReadsNothingPastTheLastBlock) {
  for (const MoeFormat& format : kMoeFormats) {
    SCOPED_TRACE(format.name);
    expect_result(saturated(format, 2, 2880), ones({2, 2880}), input(int32, {2, 1}, {0, 1}), ones({2, 1}),
                  Each(all_near(kClamped)));
  }
}

TEST_P(MoeValues, ATokenOfNanSpoilsNoOther) {
  std::vector<double> tokens(std::size_t{3} * 64, 1);
  std::fill_n(tokens.begin() + 64, 64, NAN);
  const TensorView x = input(bf16, {3, 64}, tokens);
  const TensorView router = input(bf16, {128, 64}, {0});
  for (const MoeFormat& format : {workloads::kFp8Mx4, workloads::kBf16Bf16}) {
    SCOPED_TRACE(format.name);
    const Experts experts = saturated(format, 128);
    for_each_result(
        x.shape(),
        [&](const Context& context, const TensorView& out) { moe(context, out, x, router, experts, {.top_k = 8}); },
        [](const Rows& rows) { EXPECT_THAT(rows, ElementsAre(all_near(kClamped), testing::_, all_near(kClamped))); });
  }
}

// Ten blocks do not split evenly in four or eight. Only the first slice adds the second bias.
TEST_P(MoeValues, SlicesCutOnBlockEdgesAddUpToTheWhole) {
  constexpr std::int64_t kBlocks = 10;
  const auto draws = [](std::int64_t rows, std::int64_t first_row, std::int64_t columns, std::int64_t first_column) {
    std::vector<double> values;
    for (std::int64_t i = 0; i < rows * columns; ++i) {
      const std::int64_t place = ((first_row + (i / columns)) << 16) + first_column + (i % columns);
      values.push_back((static_cast<double>(workloads::scramble(place) % 9) - 4) / 8);
    }
    return values;
  };
  const TensorView x = input(bf16, {1, 64}, draws(1, 1000, 64, 0));
  const auto sum_of_slices = [&](const MoeFormat& format, std::int64_t slices) {
    std::vector<double> sum(64);
    for (std::int64_t slice = 0; slice < slices; ++slice) {
      const std::int64_t first = slice * kBlocks / slices * 32;
      const std::int64_t hidden = ((slice + 1) * kBlocks / slices * 32) - first;
      Experts experts{weights(format, {1, 2 * hidden, 64}, draws(2 * hidden, 2 * first, 64, 0)),
                      weights(format, {1, 64, hidden}, draws(64, 2000, hidden, first))};
      if (slice == 0) experts.b2 = ones({1, 64});
      GuardedTensor& out = make(fp32, x.shape());
      moe_experts({.device = GetParam()}, out.view(), x, input(int32, {1, 1}, {0}), ones({1, 1}), experts);
      std::ranges::transform(sum, rows_of(out)[0], sum.begin(), std::plus{});
    }
    return sum;
  };
  for (const MoeFormat& format : kMoeFormats) {
    const std::vector<double> whole = sum_of_slices(format, 1);
    for (const std::int64_t slices : {2, 4, 8}) {
      EXPECT_THAT(sum_of_slices(format, slices), testing::Pointwise(DoubleNear(0.2), whole))
          << format.name << " in " << slices;
    }
  }
}

// Token t makes hidden value t 64 and the others zero, so its output is a column of w2.
TEST_P(MoeValues, PackingChangesNoWeightOnEitherSideOfEachEncodingsLimit) {
  constexpr std::int64_t kSize = 96;
  constexpr std::array<double, 8> kMagnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
  std::vector<double> identity(kSize + 1);
  identity[0] = 1;
  std::vector<double> w1(2 * kSize * kSize);
  for (std::int64_t i = 0; i < kSize; ++i) w1[(((2 * i) + 1) * kSize) + i] = 8;

  for (const int spread : {0, 26, 27, 126, 127, 200}) {
    const auto weight = [&](std::int64_t row, std::int64_t column) {
      const int level = static_cast<int>(row + (column / 32)) % 3;
      const double sign = (row + (column / 8)) % 2 == 0 ? 1 : -1;
      return std::ldexp(sign * kMagnitudes[(row + column) % 8], (level * spread / 2) - (spread / 2));
    };
    std::vector<double> w2(kSize * kSize);
    for (std::int64_t i = 0; double& value : w2) {
      value = weight(i / kSize, i % kSize);
      ++i;
    }
    for (const MoeFormat& format : {workloads::kFp8Mx4, workloads::kBf16Mx4}) {
      SCOPED_TRACE(concat(format.name, ", spread ", spread));
      const Experts experts{.w1 = weights(format, {1, 2 * kSize, kSize}, w1),
                            .w2 = weights(format, {1, kSize, kSize}, w2),
                            .b1 = input(fp32, {1, 2 * kSize}, {100, 0}),
                            .swiglu = {.alpha = 4, .limit = 8, .linear_offset = 0}};
      const auto is_w2_transposed = [&](const Rows& rows) {
        for (std::int64_t i = 0; i < kSize * kSize; ++i) {
          const double right = 64 * weight(i % kSize, i / kSize);
          if (!(std::abs(rows[i / kSize][i % kSize] - right) <= 0.01 * std::abs(right))) return false;
        }
        return true;
      };
      expect_result(experts, input(bf16, {kSize, kSize}, identity), input(int32, {kSize, 1}, {0}), ones({kSize, 1}),
                    testing::Truly(is_w2_transposed));
    }
  }
}

RIDGELINE_ON_EACH_DEVICE(MoeValues);

using MoeGraph = MoeValues;

TEST_P(MoeGraph, StaysRightWhenTheRoutingChanges) {
  constexpr std::int64_t kTokens = 300;
  constexpr int kExperts = 16;
  std::vector<double> bias;
  for (int expert = 0; expert < kExperts; ++expert) bias.insert(bias.end(), 64, 8.0 * expert);
  Experts experts = saturated(workloads::kFp8Mx4, kExperts);
  experts.b2 = input(fp32, {kExperts, 64}, bias);
  const TensorView x = ones({kTokens, 64});
  const TensorView route_weights = ones({kTokens, 1});
  GuardedTensor& ids = make(int32, {kTokens, 1});
  GuardedTensor& out = make(fp32, x.shape());

  harness::Rig rig(GetParam());
  const auto call = [&] { moe_experts(rig.context(), out.view(), x, ids.view(), route_weights, experts); };
  call();  // while every id is -1
  const harness::Graph graph(rig.context().stream, call, 1);
  for (const auto& [first, count] : {std::pair{0, kExperts}, {7, 1}, {-1, 1}, {-1, 4}}) {
    const std::span host_ids(static_cast<std::int32_t*>(ids.host_view().data()), kTokens);
    for (int token = 0; token < kTokens; ++token) host_ids[token] = first + (token % count);
    ids.upload();
    out.poison();
    graph.launch();
    const Rows rows = rows_of(out);
    for (int token = 0; token < kTokens; ++token) {
      ASSERT_THAT(rows[token], all_near(host_ids[token] < 0 ? 0 : kClamped + (8 * host_ids[token])))
          << "token " << token << " of " << count << " ids from " << first;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, MoeGraph, testing::Values(cuda_device(0)));

}  // namespace
}  // namespace ridgeline
