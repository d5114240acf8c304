#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <cmath>

#include "ridgeline/mxfp4.h"
#include "support/draw.h"
#include "support/known_values.h"

namespace ridgeline {
namespace {

using enum DType;
using testing::Each;
using testing::ElementsAre;
using workloads::GuardedTensor;
using Values = std::vector<double>;

class Mxfp4Values : public KnownValues {
 protected:
  struct RoundTrip {
    Values bytes;
    double scale;
    Values values;  // as many as were given
  };

  // Of one block, which zeros fill up.
  RoundTrip round_trip(Values values, Mxfp4Scaling scaling = Mxfp4Scaling::ocp) {
    const std::size_t count = values.size();
    values.resize(32);
    GuardedTensor& blocks = make(uint8, {1, 16});
    GuardedTensor& scales = make(uint8, {1});
    quantize_mxfp4({.device = GetParam()}, {blocks.view(), scales.view()}, input(fp32, {32}, values), {scaling});
    values = decoded({blocks.view(), scales.view()});
    values.resize(count);
    return {rows_of(blocks)[0], rows_of(scales)[0][0], values};
  }

  Values decoded(const Mxfp4View& block) {
    GuardedTensor& out = make(fp32, {32});
    dequantize_mxfp4({.device = GetParam()}, out.view(), block);
    return rows_of(out)[0];
  }

  Values decoded(double byte, double scale) {
    return decoded({input(uint8, {1, 16}, {byte}), input(uint8, {1}, {scale})});
  }
};

TEST_P(Mxfp4Values, TheLowHalfOfAByteComesFirst) {
  EXPECT_THAT(std::span<const double>(decoded(0x2F, 126)).first(2), ElementsAre(-3, 0.5));
  const RoundTrip result = round_trip({-3, 0.5});
  EXPECT_EQ(result.bytes[0], 0x2F);
  EXPECT_EQ(result.scale, 126);
}

TEST_P(Mxfp4Values, TiesGoToTheEvenCode) {
  EXPECT_THAT(round_trip({0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5}).values, ElementsAre(0, 1, 1, 2, 2, 4, 4));
  EXPECT_THAT(round_trip({-0.25, -0.75, -1.25, -1.75, -2.5, -3.5, -5}).values, ElementsAre(0, -1, -1, -2, -2, -4, -4));
}

TEST_P(Mxfp4Values, OnlyTheOcpScaleClips) {
  EXPECT_THAT(round_trip({7.5, 0.5}).values, ElementsAre(6, 0.5));
  EXPECT_THAT(round_trip({7.5, 0.5}, Mxfp4Scaling::unclipped).values, ElementsAre(8, 0));
  EXPECT_THAT(round_trip({6, 0.5}, Mxfp4Scaling::unclipped).values, ElementsAre(6, 0.5));
}

TEST_P(Mxfp4Values, ReachesBothEndsOfTheScales) {
  EXPECT_EQ(round_trip({0}).scale, 0);
  EXPECT_THAT(round_trip({0x1p-127, 0x1p-128, 0x1p-140}).values, ElementsAre(0x1p-127, 0x1p-128, 0));
  EXPECT_THAT(round_trip({0x1.FFFFFEp127}).values, ElementsAre(0x1.8p127));
  EXPECT_THAT(decoded(0x11, 254), Each(0x1p126));
}

TEST_P(Mxfp4Values, OneInfinityOrNanMakesItsWholeBlockNan) {
  for (const double bad : {INFINITY, -INFINITY, NAN}) {
    const RoundTrip result = round_trip({1, 0, bad});
    EXPECT_EQ(result.scale, 255);
    EXPECT_THAT(result.values, Each(testing::IsNan()));
  }
}

// By trying every code, with the even ones first so that they win ties.
Values nearest(Values row, Mxfp4Scaling scaling) {
  for (auto first = row.begin(); first != row.end(); first += 32) {
    const std::span block(first, 32);
    const double peak = std::abs(std::ranges::max(block, {}, [](double value) { return std::abs(value); }));
    const double scale =
        std::exp2(scaling == Mxfp4Scaling::ocp ? std::floor(std::log2(peak)) - 2 : std::ceil(std::log2(peak / 6)));
    for (double& value : block) {
      const auto distance = [&](double code) { return std::abs((code * scale) - std::abs(value)); };
      value = std::copysign(scale * std::ranges::min({0.0, 1.0, 2.0, 4.0, 0.5, 1.5, 3.0, 6.0}, {}, distance), value);
    }
  }
  return row;
}

workloads::Layout draw_layout() {
  if (one_in(3)) return {};
  return {one_in(3), *rc::gen::element(1, -1, 2), draw(0, 3), draw(0, 3), one_in(3), draw(0, 5)};
}

TEST_P(Mxfp4Values, AnyShapeAndStridesGiveTheNearestCodes) {
  EXPECT_TRUE(rc::check([&] {
    const auto tensor = [&](DType dtype, const Dims& shape) {
      GuardedTensor made({"tensor", dtype, shape, draw_layout()});
      made.allocate(GetParam());
      made.poison();
      return made;
    };
    const DType dtype = *rc::gen::element(fp16, bf16, fp32);
    const Mxfp4Scaling scaling = one_in(2) ? Mxfp4Scaling::ocp : Mxfp4Scaling::unclipped;
    Dims shape;
    for (std::int64_t outer = draw(0, 3); outer > 0; --outer) shape.push_back(draw(one_in(8) ? 0 : 1, 3));
    shape.push_back(draw(0, one_in(4) ? 70 : 4));
    GuardedTensor scales = tensor(uint8, shape);
    Dims block_shape = shape;
    block_shape.push_back(16);
    GuardedTensor blocks = tensor(uint8, block_shape);
    shape[-1] *= 32;
    GuardedTensor x = tensor(dtype, shape);
    GuardedTensor out = tensor(dtype, shape);
    x.fill({.deviation = std::exp2(draw(-8, 8))}, draw(0, 1000));

    quantize_mxfp4({.device = GetParam()}, {blocks.view(), scales.view()}, x.view(), {scaling});
    dequantize_mxfp4({.device = GetParam()}, out.view(), {blocks.view(), scales.view()});
    std::vector<Values> right = rows_of(x);
    for (Values& row : right) row = nearest(row, scaling);
    RC_ASSERT(rows_of(out) == right);
    rows_of(blocks);  // for their guards
    rows_of(scales);
  }));
}

RIDGELINE_ON_EACH_DEVICE(Mxfp4Values);

}  // namespace
}  // namespace ridgeline
