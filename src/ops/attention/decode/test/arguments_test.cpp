// Each refusal names its cause and leaves the output as it was.
#include <gmock/gmock.h>

#include <algorithm>
#include <vector>

#include "ridgeline/ridgeline.h"

namespace ridgeline {
namespace {

using enum DType;

class DecodeArguments : public testing::Test {
 protected:
  // A valid call, of which each test changes a part.
  struct Arguments {
    Dims q = {2, 4, 1, 8};
    Dims k = {2, 2, 5, 8};
    Dims v = k;
    DType input = fp16;
    DType cache = input;
    std::optional<TensorView> lengths = {};
    AttentionDecodeOptions options = {};
  };

  TensorView in(const Dims& shape, DType dtype = int32) const { return {inputs_.data(), dtype, shape}; }
  TensorView out(const Dims& shape, DType dtype) { return {output_.data(), dtype, shape}; }

  void call(const Arguments& with) {
    attention_decode({}, out(with.q, fp16), in(with.q, with.input), in(with.k, with.cache), in(with.v, with.cache),
                     with.lengths.value_or(in({with.q[0]})), with.options);
  }

  void expect_refusal(const std::string& text, const Arguments& arguments) {
    EXPECT_THAT([&] { call(arguments); }, testing::ThrowsMessage<InvalidArgument>(testing::AllOf(
                                              testing::StartsWith("attention_decode: "), testing::HasSubstr(text))));
    EXPECT_EQ(std::ranges::count(output_, 7.0), std::ssize(output_)) << text;
  }

 private:
  std::vector<double> inputs_ = std::vector(1024, 0.0);
  std::vector<double> output_ = std::vector(1024, 7.0);
};

TEST_F(DecodeArguments, ShapesAndDTypes) {
  expect_refusal("q is [2, 4, 8]; it must be [batch, heads, queries, dim]", {.q = {2, 4, 8}});
  expect_refusal("k_cache is [3, 2, 5, 8]; it must be [batch, kv_heads, capacity, dim] unless", {.k = {3, 2, 5, 8}});
  expect_refusal("k_cache is [2, 2, 5, 16]", {.k = {2, 2, 5, 16}});
  expect_refusal("v_cache is [2, 2, 4, 8]", {.v = {2, 2, 4, 8}});
  expect_refusal("q has 4 heads but k has 3", {.k = {2, 3, 5, 8}});
  expect_refusal("dim is 577", {.q = {1, 1, 1, 577}, .k = {1, 1, 1, 577}});
  expect_refusal("it must be [2, 4, 1, 5]", {.v = {2, 2, 5, 5}});
  expect_refusal("are fp16, e5m2, e5m2 and fp16", {.cache = e5m2});
  expect_refusal("are fp16, bf16, bf16 and fp16", {.cache = bf16});
  expect_refusal("they must be all fp16 or all bf16", {.input = e4m3});
}

TEST_F(DecodeArguments, LengthsAndPages) {
  expect_refusal("lengths is int32 [3]; it must be [2] in int32", {.lengths = in({3})});
  expect_refusal("lengths is fp32 [2]", {.lengths = in({2}, fp32)});
  expect_refusal("out overlaps lengths", {.lengths = out({2}, int32)});
  expect_refusal("it must be [2, pages_per_sequence] in int32", {.options = {.pages = in({2})}});
  expect_refusal("pages is int32 [3, 1]", {.options = {.pages = in({3, 1})}});
  expect_refusal("pages is fp32 [2, 1]", {.options = {.pages = in({2, 1}, fp32)}});
  expect_refusal("out overlaps pages", {.options = {.pages = out({2, 1}, int32)}});
  expect_refusal("it must be [pages, kv_heads, page_size, dim]", {.k = {9, 5, 8}, .options = {.pages = in({2, 1})}});
  expect_refusal("a page must hold at least one token", {.k = {9, 2, 0, 8}, .options = {.pages = in({2, 1})}});
  expect_refusal("capacity may pass", {.options = {.pages = in({2, 1 << 28})}});
}

TEST_F(DecodeArguments, Options) {
  expect_refusal("window is 0", {.options = {.window = 0}});
  expect_refusal("it must be [4]", {.options = {.sinks = in({2}, fp32)}});
  expect_refusal("it must be [2, 4, 1] in fp32", {.options = {.lse = out({2, 4}, fp32)}});
  expect_refusal("starts is int32 [3]", {.options = {.starts = in({3})}});
  expect_refusal("a window needs causal", {.options = {.window = 2, .causal = false}});
  expect_refusal("scale_k is for fp8 inputs", {.options = {.scale_k = in({1}, fp32)}});
  expect_refusal("with one element or [2]", {.cache = e4m3, .options = {.scale_v = in({4}, fp32)}});
  expect_refusal("out overlaps scale_k", {.cache = e4m3, .options = {.scale_k = out({1}, fp32)}});
  expect_refusal("out overlaps scale_v", {.cache = e4m3, .options = {.scale_v = out({1}, fp32)}});
}

TEST_F(DecodeArguments, Scores) {
  const auto expect_bad = [&](const std::string& text, const ScoreOptions& score) {
    expect_refusal(text, {.options = {.score = score}});
  };
  expect_bad("a side of the window is -3", {.window_left = -3});
  expect_bad("softcap is 0", {.softcap = 0});
  expect_bad("it must be [4] or [2, 4] in fp32", {.alibi_slopes = in({2}, fp32)});
  expect_bad("out overlaps alibi_slopes", {.alibi_slopes = out({4}, fp32)});
  expect_bad("neither a mask nor dropout", {.mask = in({5}, uint8)});
  expect_bad("neither a mask nor dropout", {.dropout = 0.5, .dropout_seed = in({2})});
}

TEST_F(DecodeArguments, AnyExtentButDimAndPageSizeMayBeZero) {
  EXPECT_NO_THROW(call({.q = {0, 4, 1, 8}, .k = {0, 2, 5, 8}}));
  EXPECT_NO_THROW(call({.q = {2, 0, 1, 8}, .k = {2, 0, 5, 8}}));
  EXPECT_NO_THROW(call({.q = {2, 4, 0, 8}}));
  EXPECT_NO_THROW(call({.k = {2, 2, 0, 8}}));
  EXPECT_NO_THROW(call({.k = {0, 2, 5, 8}, .options = {.pages = in({2, 3})}}));
  EXPECT_NO_THROW(call({.options = {.pages = in({2, 0})}}));
}

}  // namespace
}  // namespace ridgeline
