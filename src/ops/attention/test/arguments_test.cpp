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
  expect_refusal(": dim is 0", Dims{1, 1, 1, 0}, Dims{1, 1, 1, 0});
  expect_refusal(": dim is 257", Dims{1, 1, 1, 257}, Dims{1, 1, 1, 257});
  expect_refusal("v's dim is 0", in(shape), in(shape), in({1, 2, 3, 0}));
  expect_refusal("v's dim is 257", in(shape), in(shape), in({1, 2, 3, 257}));
  expect_refusal("but out is [1, 2, 3, 8]; it must be [1, 2, 3, 5]", in(shape), in(shape), in({1, 2, 3, 5}));
  expect_refusal("nor the tokens of the whole batch may pass", shape, Dims{1, 2, std::int64_t{1} << 31, 8});
  expect_refusal("k is fp16 [1, 2, 3, 8] but v is fp16 [1, 2, 4, 8]", in(shape), in(shape), in({1, 2, 4, 8}));
  expect_refusal("q, k and out are fp16, bf16 and fp16", in(shape), in(shape, bf16), in(shape, bf16));
  expect_refusal("q, k and out are e4m3, fp16 and fp16", in(shape, e4m3), in(shape), in(shape));
  expect_refusal("q, k and out are e5m2, e4m3 and fp16", in(shape, e5m2), in(shape, e4m3), in(shape, e4m3));
  expect_refusal("q, k and out are bf16, e4m3 and fp16", in(shape, bf16), in(shape, e4m3), in(shape, e4m3));
  expect_refusal("but v is fp16", in(shape), in(shape, e4m3), in(shape));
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
  expect_refusal("scale_q is for fp8 inputs", in(shape), fp8, fp8, {.scale_q = in({1}, fp32)});
}

TEST_F(AttentionArguments, WindowsAndCaps) {
  const Dims shape{1, 2, 3, 8};
  expect_refusal("a side of the window is -1", shape, shape, {.score = {.window_left = -1}});
  expect_refusal("a side of the window is -2", shape, shape, {.causal = true, .score = {.window_right = -2}});
  expect_refusal("both as one number and by its sides", shape, shape,
                 {.causal = true, .window = 2, .score = {.window_left = 1}});
  using Limits = std::numeric_limits<float>;
  for (const float cap : {0.0F, -1.0F, Limits::infinity(), Limits::quiet_NaN(), Limits::denorm_min()})
    expect_refusal("softcap is ", shape, shape, {.score = {.softcap = cap}});
}

TEST_F(AttentionArguments, SlopesMasksAndDropout) {
  const auto expect_bad = [&](const std::string& text, const ScoreOptions& score) {
    expect_refusal(text, Dims{1, 2, 3, 8}, Dims{1, 1, 5, 8}, {.score = score});
  };
  expect_bad("alibi_slopes is fp16 [2]; it must be [2] or [1, 2] in fp32", {.alibi_slopes = in({2})});
  expect_bad("alibi_slopes is fp32 [1]", {.alibi_slopes = in({1}, fp32)});
  expect_bad("alibi_slopes is fp32 [2, 2]", {.alibi_slopes = in({2, 2}, fp32)});
  expect_bad("out overlaps alibi_slopes", {.alibi_slopes = out({2}, fp32)});

  for (const Dims& shape : {Dims{3}, {5, 3}, {3, 3, 5}, {2, 2, 3, 5}, {1, 1, 2, 3, 5}, {0}})
    expect_bad("it must broadcast to [1, 2, 3, 5]", {.mask = in(shape)});
  for (const DType dtype : {int8, int32, fp64, e4m3})
    expect_bad("boolean, fp16, bf16 or fp32", {.mask = in({5}, dtype)});
  expect_bad("out overlaps mask", {.mask = out({5})});

  const TensorView seed = in({2}, int32);
  for (const float dropout : {-0.1F, 1.1F, std::numeric_limits<float>::quiet_NaN()})
    expect_bad("; use 0 to 1", {.dropout = dropout, .dropout_seed = seed});
  expect_bad("dropout needs dropout_seed", {.dropout = 0.5});
  expect_bad("dropout_seed is int32 [1]; it must be [2] in int32", {.dropout = 0.5, .dropout_seed = in({1}, int32)});
  expect_bad("dropout_seed is fp32 [2]", {.dropout = 0.5, .dropout_seed = in({2}, fp32)});
  expect_bad("out overlaps dropout_seed", {.dropout = 0.5, .dropout_seed = out({2}, int32)});
}

TEST_F(AttentionArguments, PackedOptions) {
  const Dims shape{6, 2, 8};
  const Dims cache{4, 2, 3, 8};
  const std::vector<int> bounds{0, 2, 6};
  const TensorView offsets(bounds.data(), int32, {3});
  const auto expect_bad = [&](const std::string& text, const Dims& kv, const AttentionOptions& options) {
    expect_refusal(text,
                   [&] { attention_packed({}, out(shape), in(shape), in(kv), in(kv), offsets, offsets, options); });
  };
  const TensorView pages = in({2, 2}, int32);
  expect_bad("packed sequences take no mask", shape, {.score = {.mask = in({6, 6})}});
  expect_bad("it must be [2] or [2, 2]", shape, {.score = {.alibi_slopes = in({6, 2}, fp32)}});
  expect_bad("each must be [tokens, heads, dim]", cache, {});
  expect_bad("[pages, kv_heads, page_size, dim]", shape, {.pages = pages});
  expect_bad("pages is int32 [3, 2]; it must be [2, pages_per_sequence]", cache, {.pages = in({3, 2}, int32)});
  expect_bad("pages is int32 [2]", cache, {.pages = in({2}, int32)});
  expect_bad("pages is fp32 [2, 2]", cache, {.pages = in({2, 2}, fp32)});
  expect_bad("a page must hold at least one token", {4, 2, 0, 8}, {.pages = pages});
  expect_bad("capacity may pass", cache, {.pages = in({2, 1 << 29}, int32)});
  expect_bad("out overlaps pages", cache, {.pages = out({2, 2}, int32)});
  expect_refusal("only attention_packed and attention_decode take pages", cache, cache, {.pages = pages});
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
  const TensorView x = in(shape);
  const TensorView fp8 = in(shape, e5m2);
  expect_refusal("k is e5m2, which has no backward pass",
                 [&] { attention_backward({}, {dq, dk, dv}, x, x, in({1, 2, 3}, fp32), x, fp8, fp8); });
}

TEST_F(AttentionArguments, TheMasksGradient) {
  const Dims shape{1, 2, 3, 8};
  const auto expect_bad = [&](const std::string& text, const std::optional<TensorView>& mask, const TensorView& dmask) {
    const TensorView x = in(shape);
    const AttentionGradients gradients{out(shape), out(shape, fp16, 1), out(shape, fp16, 2), {}, dmask};
    expect_refusal(text, [&] {
      attention_backward({}, gradients, x, x, in({1, 2, 3}, fp32), x, x, x, {.score = {.mask = mask}});
    });
  };
  expect_bad("no mask that is added", {}, out({3, 3}, fp16, 3));
  expect_bad("no mask that is added", in({3, 3}, uint8), out({3, 3}, uint8, 3));
  expect_bad("but dmask is fp32 [3, 3]", in({3, 3}), out({3, 3}, fp32, 3));
  expect_bad("but dmask is fp16 [2, 3, 3]", in({3, 3}), out({2, 3, 3}, fp16, 3));
  for (const Dims& spread : {Dims{3}, {1, 3}, {3, 1}})
    expect_bad("each query and key", in(spread), out(spread, fp16, 3));
  expect_bad("dq overlaps dmask", in({3, 3}), out({3, 3}));
}

}  // namespace
}  // namespace ridgeline
