// Each refusal names its cause and leaves the output as it was.
#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <vector>

#include "ridgeline/ridgeline.h"
#include "support/errors.h"

namespace ridgeline {
namespace {

using enum DType;

class AttentionArguments : public testing::Test {
 protected:
  TensorView in(const Dims& shape, DType dtype = fp16) const { return {inputs_.data(), dtype, shape}; }
  TensorView out(const Dims& shape, DType dtype = fp16, std::size_t part = 0) {
    return {&output_[part * 256], dtype, shape};
  }

  void expect_refusal(const std::string& text, const std::function<void()>& call) {
    EXPECT_THAT(call, fails_with<InvalidArgument>(text));
    EXPECT_EQ(std::ranges::count(output_, 7.0), std::ssize(output_)) << text;
  }

  void expect_refusal(const std::string& text, const TensorView& q, const TensorView& k, const TensorView& v,
                      const AttentionOptions& options = {}) {
    expect_refusal(text, [&] { attention({}, out(q.shape()), q, k, v, options); });
  }

  void expect_refusal(const std::string& text, const Dims& q, const Dims& kv, const AttentionOptions& options = {}) {
    expect_refusal(text, in(q), in(kv), in(kv), options);
  }

 private:
  std::vector<double> inputs_ = std::vector(1024, 0.0);
  std::vector<double> output_ = std::vector(1024, 7.0);
};

TEST_F(AttentionArguments, ShapesAndDTypes) {
  const Dims shape{1, 2, 3, 8};
  expect_refusal("each must be [batch, heads, length, dim]", Dims{2, 3, 8}, shape);
  expect_refusal("their batch and dim must be the same", shape, Dims{2, 2, 3, 8});
  expect_refusal("q has 3 heads but k has 2", Dims{1, 3, 3, 8}, shape);
  expect_refusal("q has 2 heads but k has 0", shape, Dims{1, 0, 3, 8});
  expect_refusal("dim is 12", Dims{1, 1, 1, 12}, Dims{1, 1, 1, 12});
  expect_refusal("dim is 264", Dims{1, 1, 1, 264}, Dims{1, 1, 1, 264});
  expect_refusal("nor the tokens of the whole batch may pass", shape, Dims{1, 2, std::int64_t{1} << 31, 8});
  expect_refusal("k is fp16 [1, 2, 3, 8] but v is fp16 [1, 2, 4, 8]", in(shape), in(shape), in({1, 2, 4, 8}));
  expect_refusal("q, k and out are fp16, bf16 and fp16", in(shape), in(shape, bf16), in(shape, bf16));
  expect_refusal("out overlaps q", out(shape), in(shape), in(shape));
}

TEST_F(AttentionArguments, Options) {
  const Dims shape{1, 2, 3, 8};
  expect_refusal("a window needs causal", shape, shape, {.window = 4});
  expect_refusal("window is 0", shape, shape, {.causal = true, .window = 0});
  expect_refusal("scale is inf", shape, shape, {.scale = std::numeric_limits<float>::infinity()});
  expect_refusal("sinks is fp16 [3]; it must be [2]", shape, shape, {.sinks = in({3})});
  expect_refusal("it must be [1, 2, 3] in fp32", shape, shape, {.lse = out({1, 2, 3})});
  expect_refusal("out overlaps lse", shape, shape, {.lse = out({1, 2, 3}, fp32)});
  expect_refusal("scale_q is for fp8 inputs", shape, shape, {.scale_q = in({1}, fp32)});
  const TensorView fp8 = in(shape, e4m3);
  expect_refusal("with one element or [2]", fp8, fp8, fp8, {.scale_v = in({3}, fp32)});
}

TEST_F(AttentionArguments, Offsets) {
  const Dims shape{6, 2, 8};
  const std::vector<int> good{0, 2, 6};
  const auto expect_bad = [&](const std::string& text, const std::vector<int>& offsets, DType dtype = int32) {
    expect_refusal(text, [&] {
      attention_packed({}, out(shape), in(shape), in(shape), in(shape), {offsets.data(), dtype, {std::ssize(offsets)}},
                       {good.data(), int32, {3}});
    });
  };
  expect_bad("q_offsets[2] is 3", {0, 4, 3});
  expect_bad("q_offsets[0] is -1", {-1, 4, 6});
  expect_bad("q_offsets[2] is 7", {0, 4, 7});
  expect_bad("but k_offsets is int32 [3]", {0, 6});
  expect_bad("it must be int32 [sequences + 1]", good, fp32);
}

TEST_F(AttentionArguments, Backward) {
  const Dims shape{1, 2, 3, 8};
  const auto expect_bad = [&](const std::string& text, const AttentionGradients& gradients, DType dtype = fp16) {
    const TensorView x = in(shape, dtype);
    expect_refusal(text, [&] { attention_backward({}, gradients, x, x, in({1, 2, 3}, fp32), x, x, x); });
  };
  const TensorView dq = out(shape);
  const TensorView dk = out(shape, fp16, 1);
  const TensorView dv = out(shape, fp16, 2);
  expect_bad("e4m3, which has no backward pass", {dq, dk, dv}, e4m3);
  expect_bad("but dv is bf16", {dq, dk, out(shape, bf16, 2)});
  expect_bad("dk overlaps dv", {dq, dk, dk});
  expect_bad("dsinks is given but sinks is not", {dq, dk, dv, out({2}, fp32, 3)});
}

}  // namespace
}  // namespace ridgeline
