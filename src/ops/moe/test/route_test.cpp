#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <bit>
#include <cmath>
#include <numeric>

#include "ops/moe/top_k.h"
#include "ops/steps.h"
#include "ridgeline/moe.h"
#include "support/draw.h"
#include "support/known_values.h"

namespace ridgeline {
namespace {

using enum DType;
using testing::DoubleNear;
using testing::ElementsAre;

class MoeRoute : public KnownValues {
 protected:
  struct Routes {
    std::vector<std::vector<double>> ids;
    std::vector<std::vector<double>> weights;
  };

  Routes route(const TensorView& logits, std::int64_t k) {
    workloads::GuardedTensor& ids = make(int32, {logits.shape()[0], k});
    workloads::GuardedTensor& weights = make(fp32, ids.shape());
    moe_route({.device = GetParam()}, ids.view(), weights.view(), logits);
    return {rows_of(ids), rows_of(weights)};
  }
};

TEST_P(MoeRoute, TakesTheSoftmaxOfTheChosenOnlyAndListsThemByExpert) {
  const Routes routes = route(input(fp32, {1, 5}, {-1, 0, -INFINITY, -0.5, std::log(3)}), 2);
  EXPECT_THAT(routes.ids[0], ElementsAre(1, 4));
  EXPECT_THAT(routes.weights[0], ElementsAre(DoubleNear(0.25, 1e-6), DoubleNear(0.75, 1e-6)));
}

TEST_P(MoeRoute, TiesGoToTheLowerExpert) {
  EXPECT_THAT(route(input(bf16, {1, 128}, {2}), 4).ids[0], ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(route(input(bf16, {1, 4}, {-0.0, 0.0, -0.0, 1}), 2).ids[0], ElementsAre(0, 3));
}

TEST_P(MoeRoute, HugeLogitsDoNotOverflow) {
  EXPECT_THAT(route(input(bf16, {1, 3}, {1e30, -1e30, 1e30}), 3).weights[0], ElementsAre(0.5, 0, 0.5));
}

TEST_P(MoeRoute, ARowOfNanOrMinusInfinityStillGetsDistinctExperts) {
  std::vector<double> logits(128, NAN);
  logits.resize(256, -INFINITY);
  logits.resize(384, 0);
  logits.back() = NAN;
  logits.resize(512, 1);
  const Routes routes = route(input(bf16, {4, 128}, logits), 8);
  const auto lowest = ElementsAre(0, 1, 2, 3, 4, 5, 6, 7);
  EXPECT_THAT(routes.ids, ElementsAre(lowest, lowest, ElementsAre(0, 1, 2, 3, 4, 5, 6, 127), lowest));
  EXPECT_THAT(routes.weights[3], testing::Each(0.125));
}

TEST_P(MoeRoute, AgreesWithAStableSort) {
  EXPECT_TRUE(rc::check([&] {
    std::vector<double> logits(static_cast<std::size_t>(draw(1, one_in(2) ? 40 : 512)));
    const std::int64_t k = draw(1, std::min<std::int64_t>(std::ssize(logits), 8));
    for (std::uint64_t counter = draw(0, 1 << 30); double& logit : logits) {
      logit = (static_cast<double>(workloads::scramble(counter++) % 50) - 40) / 4;
    }
    std::vector<double> ids(logits.size());
    std::iota(ids.begin(), ids.end(), 0);
    std::ranges::stable_sort(ids, std::greater{}, [&](double id) { return logits[static_cast<std::size_t>(id)]; });
    ids.resize(static_cast<std::size_t>(k));
    std::ranges::sort(ids);

    const DType dtype = *rc::gen::element(fp16, bf16, fp32);
    const Routes routes = route(input(dtype, {1, std::ssize(logits)}, logits), k);
    RC_ASSERT(routes.ids[0] == ids);
    RC_ASSERT(std::abs(std::reduce(routes.weights[0].begin(), routes.weights[0].end()) - 1) < 1e-6);
  }));
}

RIDGELINE_ON_EACH_DEVICE(MoeRoute);

RC_GTEST_PROP(Bf16Ranking, ChoosesAsTheGeneralOneDoes, ()) {
  const auto special = rc::gen::element<std::uint32_t>(0, 0x8000, 0x7F80, 0xFF80, 0x7FC0, 0xFFFF, 0x3F80, 0xBF80);
  const auto bits = *rc::gen::nonEmpty(rc::gen::container<std::vector<std::uint32_t>>(
      rc::gen::oneOf(special, rc::gen::inRange<std::uint32_t>(0, 1U << 16U))));
  const auto logit = [&](int i) { return std::bit_cast<float>(bits[static_cast<std::size_t>(i)] << 16U); };
  const auto experts = static_cast<int>(bits.size());
  ops::moe::Ranking general(experts, ops::OneLane{}, logit);
  ops::moe::Bf16Ranking narrow(experts, ops::OneLane{}, logit);
  for (int place = 0; place < experts; ++place) {
    const auto right = general.next();
    const auto got = narrow.next();
    RC_ASSERT(got.expert == right.expert);
    RC_ASSERT(got.power == right.power || (std::isnan(got.power) && std::isnan(right.power)));
  }
}

}  // namespace
}  // namespace ridgeline
