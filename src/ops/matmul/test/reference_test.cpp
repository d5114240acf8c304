#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <functional>

#include "ops/matmul/check/workload.h"

namespace ridgeline::workloads {
namespace {

using enum DType;
using testing::ElementsAre;
using testing::HasSubstr;

// The top left corner of a matrix.
TensorView corner(const TensorView& view, std::int64_t rows, std::int64_t columns) {
  return {view.data(), view.dtype(), {rows, columns}, view.strides()};
}

TEST(MatmulReference, MatchesAProductWorkedByHand) {
  const std::array<float, 4> a{1, 2, 3, 4};
  const std::array<float, 4> b{5, -6, 7, -8};
  const std::array<float, 2> row_scales{1, 0.5};
  const std::array<float, 2> column_scales{2, 1};
  const std::array<float, 2> bias{1, 2};
  const MatmulCall call{{a.data(), fp32, {2, 2}},
                        {a.data(), fp32, {2, 2}},
                        {b.data(), fp32, {2, 2}},
                        {.bias = TensorView(bias.data(), fp32, {2}),
                         .activation = Activation::leaky_relu,
                         .scale_a = TensorView(row_scales.data(), fp32, {2}),
                         .scale_b = TensorView(column_scales.data(), fp32, {2}),
                         .negative_slope = 0.25}};
  Expected expected({0, 1}, 2);
  compute_matmul_reference(call, expected);
  EXPECT_THAT(expected.values, ElementsAre(39, -5, 44, -5.75));
  // The first row's terms are 10, 28, 1 and -6, -16, 2.
  EXPECT_DOUBLE_EQ(expected.term_sizes[0], std::sqrt(100 + 784 + 1 + 36 + 256 + 4));
}

TEST(MatmulCheck, FailsWhenOneOutputTileDropsOneTileOfItsSum) {
  for (const MatmulSpec& types : {MatmulSpec{},
                                  {.a = bf16, .out = bf16},
                                  {.a = fp32, .out = fp32},
                                  {.a = fp32, .out = fp32, .allow_tf32 = true},
                                  {.a = fp64, .out = fp64},
                                  {.accumulation = Accumulation::fast},
                                  {.a = int8, .out = int32},
                                  {.a = e4m3},
                                  {.a = e5m2, .accumulation = Accumulation::fast}}) {
    MatmulSpec spec = types;
    spec.m = 8;
    spec.n = 256;
    spec.k = 8192;
    MatmulWorkload workload(spec);
    workload.allocate(cpu_device());
    workload.run({});
    ASSERT_EQ(workload.check().fault, "") << text_of(spec);

    const MatmulCall call = workload.calls().front();
    matmul({}, corner(call.out, 8, 64), corner(call.a, 8, spec.k - 16), corner(call.b, spec.k - 16, 64));
    EXPECT_THAT(workload.check().fault, HasSubstr("out row 0")) << text_of(spec);
  }
}

TEST(MatmulCheck, FailsWhenAnyOptionIsIgnored) {
  MatmulWorkload workload({.m = 16,
                           .n = 32,
                           .k = 4096,
                           .a = e4m3,
                           .scale_a = Scaling::per_tensor,
                           .scale_b = Scaling::per_line,
                           .bias = fp16,
                           .activation = Activation::leaky_relu,
                           .accumulation = Accumulation::fast});
  workload.allocate(cpu_device());
  const auto passes_after = [&](const std::function<void(MatmulOptions&)>& change) {
    MatmulCall call = workload.calls().front();
    change(call.options);
    matmul({}, call.out, call.a, call.b, call.options);
    return workload.check().ok();
  };
  EXPECT_TRUE(passes_after([](MatmulOptions&) {}));
  EXPECT_FALSE(passes_after([](MatmulOptions& options) { options.bias.reset(); }));
  EXPECT_FALSE(passes_after([](MatmulOptions& options) { options.scale_a.reset(); }));
  EXPECT_FALSE(passes_after([](MatmulOptions& options) { options.scale_b.reset(); }));
  EXPECT_FALSE(passes_after([](MatmulOptions& options) { options.activation = Activation::none; }));
  EXPECT_FALSE(passes_after([](MatmulOptions& options) { options.negative_slope = MatmulOptions{}.negative_slope; }));
}

TEST(MatmulWorkload, TrainsOnViewsOfTheSameOperandsAndChecksEachGradient) {
  MatmulWorkload workload({.m = 20, .n = 30, .k = 10, .gradients = true});
  EXPECT_EQ(workload.flops(), 6 * 20 * 30 * 10);
  EXPECT_EQ(workload.bytes(), 3 * 2 * (200 + 300 + 600));

  workload.allocate(cpu_device());
  const std::vector<MatmulCall> calls = workload.calls();
  ASSERT_EQ(calls.size(), 3U);
  EXPECT_EQ(calls[1].b.data(), calls[0].b.data());
  EXPECT_EQ(calls[2].a.data(), calls[0].a.data());
  const std::array missing{"out row 0", "da row 0", "db row 0"};
  for (std::size_t i = 0; i < calls.size(); ++i) {
    EXPECT_THAT(workload.check().fault, HasSubstr(missing.at(i)));
    matmul({}, calls[i].out, calls[i].a, calls[i].b);
  }
  EXPECT_EQ(workload.check().fault, "");
}

}  // namespace
}  // namespace ridgeline::workloads
