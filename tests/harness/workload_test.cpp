#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <vector>

#include "harness/doubling.h"
#include "ridgeline/error.h"
#include "runtime/text.h"
#include "support/errors.h"

namespace ridgeline::workloads {
namespace {

using ::testing::HasSubstr;
using ::testing::IsSupersetOf;

const std::vector<Layout> kLayouts{
    {},
    {.column_major = true, .padding = 3},
    {.step = -2, .misalignment = 1},
    {.padding = 1, .reversed = true},
    {.strides = {3, 40}},
};

void run_on_cpu(Workload& workload) {
  workload.allocate(cpu_device());
  workload.run({});
}

TEST(Workload, PassesARightResultInEveryLayout) {
  for (const Layout& layout : kLayouts) {
    for (const Dims& shape : {Dims{5, 7}, Dims{1, 1}, Dims{0, 3}, Dims{3, 0}}) {
      Doubling workload(shape, layout);
      run_on_cpu(workload);
      EXPECT_EQ(workload.check().fault, "") << concat(shape) << ' ' << layout;
    }
  }
}

TEST(Workload, NoticesAWriteToAnyPlaceNearTheOutput) {
  for (const Layout& layout : kLayouts) {
    Doubling workload({3, 4}, layout);
    workload.allocate(cpu_device());
    for (int offset = -130; offset < 130; ++offset) {
      workload.poison_outputs();
      workload.run({});
      static_cast<float*>(workload.out.view().data())[offset] = 100;
      EXPECT_FALSE(workload.check().ok()) << layout << " at " << offset;
    }
  }
}

TEST(Workload, NamesTheFirstWrongElement) {
  Doubling workload({5, 7});
  run_on_cpu(workload);
  element(workload.out.view(), 3, 2) = 50;
  element(workload.out.view(), 4, 0) = 60;
  EXPECT_THAT(workload.check().fault, HasSubstr("out row 3, column 2: got 50, expected "));
}

TEST(Workload, FindsAnUnwrittenElementOutsideTheSample) {
  Doubling workload({1 << 12, 1 << 10});
  run_on_cpu(workload);
  const std::vector<std::int64_t> sample = sample_rows(1 << 12, 1 << 11);
  std::int64_t row = 1000;
  while (std::ranges::binary_search(sample, row)) ++row;
  element(workload.out.view(), row, 600) = std::numeric_limits<float>::quiet_NaN();
  EXPECT_EQ(workload.check().fault, concat("out row ", row, ", column 600: got nan"));
}

TEST(Compare, TakesInfinityOnlyWhereFp16MustOverflow) {
  GuardedTensor out({"out", DType::fp16, {1, 2}});
  out.allocate(cpu_device());
  const auto passes = [&](std::uint16_t bits, double right, double beside = 1) {
    constexpr std::uint16_t kOne = 0x3C00;
    std::ranges::copy(std::array{bits, kOne}, static_cast<std::uint16_t*>(out.host_view().data()));
    Expected expected({0}, 2);
    expected.values = {right, beside};
    return compare(out, expected, 1e-3).ok();
  };
  constexpr std::uint16_t kInfinity = 0x7C00;
  constexpr std::uint16_t kNan = 0x7E00;
  EXPECT_TRUE(passes(kInfinity, 122161));
  EXPECT_FALSE(passes(kInfinity, 122161, 2));
  EXPECT_FALSE(passes(kInfinity, -122161));
  EXPECT_FALSE(passes(kInfinity, 60000));
  EXPECT_FALSE(passes(kNan, 122161));
}

TEST(Workload, NoticesAChangedInputAndRestoresIt) {
  Doubling workload({5, 7});
  run_on_cpu(workload);
  element(workload.x.view(), 1, 1) = 9;
  EXPECT_THAT(workload.check().fault, HasSubstr("the input x changed"));
  workload.run({});
  EXPECT_EQ(workload.check().fault, "");
}

TEST(Workload, NoticesOneChangedBitSinceTheLastCheck) {
  Doubling workload({5, 7});
  run_on_cpu(workload);
  ASSERT_TRUE(workload.check().ok());
  EXPECT_EQ(workload.change_since_check(), "");
  static_cast<unsigned char*>(workload.out.view().data())[8] ^= 1U;
  EXPECT_EQ(workload.change_since_check(), "out differs, 8 bytes from its start");
}

TEST(Workload, RefusesWhatCannotFitBeforeAllocating) {
  EXPECT_THAT([] { Doubling({1 << 24, 1 << 24}).allocate(cpu_device()); },
              fails_with<InvalidArgument>("GB of memory on cpu"));
  for (const int bits : {30, 40}) {
    EXPECT_THAT([&] { Doubling({std::int64_t{1} << bits, std::int64_t{1} << bits}); },
                fails_with<InvalidArgument>("overflows"));
  }
}

TEST(SampleRows, HoldsTheEndsAndTileEdgesAndLeavesNoWideGap) {
  const std::vector<std::int64_t> rows = sample_rows(4099, 64);
  EXPECT_LE(rows.size(), 64U);
  EXPECT_THAT(rows, IsSupersetOf({0, 63, 64, 127, 128, 255, 256, 4095, 4096, 4098}));
  EXPECT_EQ(std::ranges::adjacent_find(rows, [](auto low, auto high) { return high <= low || high - low > 160; }),
            rows.end());
}

TEST(SeededValues, AreStandardNormalInEveryFloatingDtype) {
  for (const DType dtype : {DType::fp16, DType::bf16, DType::fp32, DType::fp64, DType::e4m3, DType::e5m2}) {
    GuardedTensor tensor({"x", dtype, {1 << 16}});
    tensor.allocate(cpu_device());
    tensor.fill({}, 1);
    std::vector<double> values(1 << 16);
    tensor.read_row(0, values);
    double sum = 0;
    double squares = 0;
    for (const double value : values) {
      sum += value;
      squares += value * value;
    }
    EXPECT_NEAR(sum / (1 << 16), 0, 0.02) << name_of(dtype);
    EXPECT_NEAR(squares / (1 << 16), 1, 0.04) << name_of(dtype);
  }
}

}  // namespace
}  // namespace ridgeline::workloads
