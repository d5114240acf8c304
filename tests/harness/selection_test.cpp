#include "harness/workloads/selection.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "ridgeline/error.h"
#include "support/errors.h"

namespace ridgeline::workloads {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::SizeIs;

std::vector<Case> select(const Selection& selection) { return select_cases(standard_catalog(), selection); }

TEST(Selection, GivesTheMatmulSuites) {
  EXPECT_THAT(select({{"matmul"}}), SizeIs(5 * 2 * 2));
  EXPECT_THAT(select({{"matmul-sweep"}}), SizeIs(31 * 4));
  EXPECT_THAT(select({{"matmul-awkward"}}), SizeIs(7));
  EXPECT_THAT(select({{"matmul-precisions"}}), SizeIs(10));
  EXPECT_THAT(select({.names = {"matmul-sweep"}, .quick = true}), SizeIs(3 * 4));
}

TEST(Selection, GivesTheSuitesOfModelsShapes) {
  EXPECT_THAT(select({{"linear"}}), SizeIs(6 * 6));
  EXPECT_THAT(select({{"rows-large"}}), SizeIs(4 * 3));
  EXPECT_THAT(select({{"attention-models"}}), SizeIs(2 * 2 * 12));
  EXPECT_THAT(select({{"attention-scores"}}), SizeIs(2 * 4 * 3));
  EXPECT_THAT(select({{"attention-serving"}}), SizeIs(2 * (3 + 1 + 1)));
}

std::unique_ptr<Workload> last_of(const char* op, const char* shape, const Options& options) {
  return standard_catalog().make(
      select({.names = {op}, .shapes = {shape}, .dtypes = {"bf16"}, .options = options}).back());
}

TEST(Selection, CountsOnlyTheKeysThatAreSeen) {
  constexpr double kForEachPair = 4 * 4 * 64;
  EXPECT_DOUBLE_EQ(last_of("attention", "1x4x100x64", {})->flops(), kForEachPair * 5000);
  EXPECT_DOUBLE_EQ(last_of("attention", "1x4x100x64", {{"queries", 10}})->flops(), kForEachPair * 950);
  EXPECT_DOUBLE_EQ(last_of("attention", "1x4x100x64", {{"window", 10}})->flops(), kForEachPair * 950);
  EXPECT_DOUBLE_EQ(last_of("attention", "1x4x100x64", {{"window", 500}})->flops(), kForEachPair * 5000);
  const double whole = last_of("attention_decode", "3x4x96x64", {{"kv_heads", 2}})->bytes();
  const double windowed = last_of("attention_decode", "3x4x96x64", {{"kv_heads", 2}, {"window", 16}})->bytes();
  EXPECT_NEAR(whole - windowed, 3 * 2 * 80 * 64 * 4, 0.5);
}

TEST(Selection, CountsNarrowValuesAndServing) {
  const Options narrow{{"v_dim", 128}};
  EXPECT_DOUBLE_EQ(last_of("attention", "1x4x100x192", narrow)->flops(), 2.0 * 4 * 5000 * (192 + 128));
  EXPECT_DOUBLE_EQ(last_of("attention_train", "1x4x100x192", narrow)->flops(),
                   2.0 * 4 * 5000 * ((4 * 192) + (3 * 128)));
  for (const Case& which : select({{"attention-serving"}})) {
    const auto workload = standard_catalog().make(which);
    if (which.op == "attention_packed") {
      EXPECT_DOUBLE_EQ(workload->flops(), 4.0 * 8 * 32 * 128 * 2048 * (8192 + 1024));
    } else if (which.op == "attention_latent") {
      EXPECT_NEAR(workload->bytes(), 2.0 * 128 * ((4096 * 576) + (16 * (576 + 512))), 1e6);
    } else {
      const auto caches = static_cast<double>(2 * which.shape[0] * 8 * which.shape[2] * which.shape[3]);
      EXPECT_NEAR(workload->bytes(), caches, caches / 400);
    }
  }
}

TEST(Selection, AddsSettingsToTheOpsThatHaveThem) {
  const auto cases =
      select({.names = {"attention"}, .shapes = {"1x4x64x64"}, .dtypes = {"fp16"}, .options = {{"window", 8}}});
  EXPECT_THAT(cases, ElementsAre(Field(&Case::options, Options{{"causal", true}, {"window", 8}})));
  const auto flops = [](int top_k) {
    const Selection layer{.names = {"moe_layer"}, .shapes = {"10x64x32x8"}, .options = {{"top_k", top_k}}};
    return standard_catalog().make(select(layer).front())->flops();
  };
  EXPECT_DOUBLE_EQ(flops(8) - flops(2), 6.0 * 10 * 6 * 64 * 32);
}

TEST(Selection, RefusesSettingsThatDoNotFit) {
  const auto refuses = [](const char* op, const char* shape, const Options& options, const char* reason) {
    EXPECT_THAT([&] { select({.names = {op}, .shapes = {shape}, .options = options}); },
                fails_with<InvalidArgument>(reason));
  };
  refuses("matmul", "8x8x8", {{"kv_heads", 2}}, "no chosen op takes --kv-heads");
  refuses("attention", "1x4x64x64", {{"kv_heads", 3}}, "KV heads must divide");
  refuses("attention_decode", "1x8x64x64", {{"queries", 65}}, "fewer keys than queries");
  refuses("attention_packed", "65536x8x65536x64", {}, "offsets must fit int32");
  refuses("moe_layer", "1x64x64x4", {{"top_k", 5}}, "from top-k to 1024 experts");
}

TEST(Selection, DrawsRandomShapesFromTheSeed) {
  const std::vector<Case> usual = select({{"matmul-random"}});
  EXPECT_EQ(select({.names = {"matmul-random"}, .seed = 1}), usual);
  EXPECT_NE(select({.names = {"matmul-random"}, .seed = 2}), usual);
  EXPECT_THAT([] { select({.names = {"matmul"}, .seed = 2}); }, fails_with<InvalidArgument>("none takes --seed"));

  ASSERT_THAT(usual, SizeIs(200));
  int rounded = 0;
  std::int64_t short_sides = 0;
  for (const Case& which : usual) {
    EXPECT_THAT(which.shape, Each(testing::AllOf(testing::Ge(1), testing::Le(16384))));
    rounded += (which.shape[0] | which.shape[1] | which.shape[2]) % 8 == 0 ? 1 : 0;
    short_sides += std::ranges::count_if(which.shape, [](std::int64_t side) { return side < 128; });
  }
  EXPECT_NEAR(rounded, 101, 1);
  EXPECT_NEAR(static_cast<double>(short_sides), 300, 40);
}

TEST(Selection, TakesAnOpsShareOfASuiteAndNeverRepeatsACase) {
  EXPECT_THAT(select({{"matmul_train"}}), testing::AllOf(SizeIs(10), Each(Field(&Case::op, "matmul_train"))));
  EXPECT_EQ(select({{"matmul", "matmul_train", "matmul"}}), select({{"matmul"}}));
}

TEST(Selection, ReplacesShapesAndDtypesForTheOpsThatTakeThem) {
  const auto expected = [](bool fast) {
    return Case{"matmul", "matmul", {8, 16, 32}, "e4m3", {{"b_order", "column"}, {"fast_accumulation", fast}}};
  };
  EXPECT_THAT(select({{"matmul"}, {"8x16x32"}, {"e4m3"}}), ElementsAre(expected(false), expected(true)));
}

TEST(Selection, NamesAMistakeAndTheChoices) {
  const auto refusal = fails_with<InvalidArgument>;
  EXPECT_THAT([] { select({{"matmull"}}); }, refusal("no suite or op 'matmull'; the suites are matmul, matmul-sweep"));
  EXPECT_THAT([] { select({{"matmul"}, {}, {"f16"}}); }, refusal("dtype 'f16'; choose from fp16, bf16"));
  EXPECT_THAT([] { select({{"matmul_train"}, {}, {"e4m3"}}); }, refusal("dtype 'e4m3'"));
  for (const char* shape : {"", "64", "64x64", "1x2x3x4", "1x2x", "x1x2x3", "1,2,3", "1x2x3k", "1.5x2x3", "1x 2x3"}) {
    EXPECT_THAT([&] { select({{"matmul"}, {shape}}); }, refusal("as MxNxK for matmul")) << shape;
  }
  EXPECT_THAT([] { select({{"matmul"}, {"8x0x8"}}); }, refusal("must be 1 or more"));
  EXPECT_THAT([] { select({{"matmul"}, {"8x-8x8"}}); }, refusal("must be 1 or more"));
  EXPECT_THAT([] { select({{"matmul"}, {"1x1x99999999999999999999"}}); }, refusal("overflows"));
}

TEST(Catalog, CanBuildEveryCaseOfEverySuite) {
  for (const Suite& suite : standard_catalog().suites) {
    for (const bool on_cpu : {false, true}) {
      for (const Case& which : select({.names = {suite.name}, .on_cpu = on_cpu})) {
        EXPECT_GT(standard_catalog().make(which)->bytes(), 0) << which.op << ' ' << text_of(which.shape);
      }
    }
  }
}

}  // namespace
}  // namespace ridgeline::workloads
