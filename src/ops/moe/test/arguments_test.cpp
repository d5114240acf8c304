// Each refusal names its cause and leaves the output as it was.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "ridgeline/ridgeline.h"
#include "support/errors.h"

namespace ridgeline {
namespace {

using enum DType;

class MoeArguments : public testing::Test {
 protected:
  TensorView in(const Dims& shape, DType dtype = bf16, const Dims& strides = {}) const {
    return {inputs_.data(), dtype, shape, strides};
  }
  TensorView out(const Dims& shape, DType dtype = bf16) { return {output_.data(), dtype, shape}; }

  void expect_refusal(const std::string& text, const std::function<void()>& call) {
    EXPECT_THAT(call, fails_with<InvalidArgument>(text));
    EXPECT_EQ(std::ranges::count(output_, 7.0), std::ssize(output_)) << text;
  }

  // These make a valid call, but for what is given.
  Experts experts(DType dtype = bf16) const { return {in({2, 64, 96}, dtype), in({2, 96, 32}, dtype)}; }

  void refuse_experts(const std::string& text, const Experts& with, const MoeExpertsOptions& options = {}) {
    expect_refusal(text,
                   [&] { moe_experts({}, out({3, 96}), in({3, 96}), in({3, 2}, int32), in({3, 2}), with, options); });
  }

  void refuse_tensors(const std::string& text, const TensorView& y, const TensorView& x, const TensorView& ids,
                      const TensorView& weights) {
    expect_refusal(text, [&] { moe_experts({}, y, x, ids, weights, experts()); });
  }

  void refuse_router(const std::string& text, const TensorView& router, const MoeOptions& options) {
    expect_refusal(text, [&] { moe({}, out({3, 96}), in({3, 96}), router, experts(), options); });
  }

 private:
  std::vector<double> inputs_ = std::vector(8192, 0.0);
  std::vector<double> output_ = std::vector(8192, 7.0);
};

TEST_F(MoeArguments, Weights) {
  const auto [w1, w2] = std::pair{experts().w1, experts().w2};
  refuse_experts("moe_experts: w1 is [64, 96]; it must be [experts, out, in]", {in({64, 96}), w2});
  refuse_experts("w2 is [2, 96, 48]", {w1, in({2, 96, 48})});
  refuse_experts("up to 1024 experts", {in({1025, 64, 96}), w2});
  refuse_experts("w1 is [2, 64, 96] but w2 is [2, 96, 64]", {w1, in({2, 96, 64})});
  refuse_experts("w1 is uint8; it must be bf16, e4m3 or packed MXFP4", experts(uint8));
  refuse_experts("w1 multiplies bf16 but w2 e4m3", {w1, experts(e4m3).w2});
  refuse_experts("it must be dense", {in({2, 96, 64}).transposed(), w2});
  refuse_experts("out overlaps w2", {w1, out({2, 96, 32})});
}

TEST_F(MoeArguments, BiasesScalesAndTheActivation) {
  const auto [w1, w2] = std::pair{experts(e4m3).w1, experts(e4m3).w2};
  refuse_experts("b1 is bf16 [2, 32]; it must be [2, 64]", {w1, w2, in({2, 32})});
  refuse_experts("b2 is e4m3", {w1, w2, {}, in({2, 96}, e4m3)});
  refuse_experts("scale2 is fp32 [96]", {.w1 = w1, .w2 = w2, .scale2 = in({96}, fp32)});
  refuse_experts("scale1 is for e4m3 weights", {.w1 = experts().w1, .w2 = experts().w2, .scale1 = in({1}, fp32)});
  refuse_experts("scale_x is for e4m3 tokens", experts(e4m3), {.scale_x = in({1}, fp32)});
  refuse_experts("must be positive", {.w1 = w1, .w2 = w2, .swiglu = {.limit = NAN}});
  refuse_experts("first_expert is -1", experts(), {.first_expert = -1});
}

TEST_F(MoeArguments, TokensAndRoutes) {
  const TensorView y = out({3, 96});
  const TensorView x = in({3, 96});
  const TensorView ids = in({3, 2}, int32);
  refuse_tensors("x is fp16 [3, 96]; it must be [tokens, 96]", y, in({3, 96}, fp16), ids, in({3, 2}));
  refuse_tensors("out is bf16 [4, 96]; it must be [3, 96]", out({4, 96}), x, ids, in({3, 2}));
  refuse_tensors("out overlaps x", y, y, ids, in({3, 2}));
  refuse_tensors("ids is fp32", y, x, in({3, 2}, fp32), in({3, 2}));
  refuse_tensors("weights is bf16 [3, 1]", y, x, ids, in({3, 1}));
  refuse_tensors("a token has 17 experts", y, x, in({3, 17}, int32), in({3, 17}));
}

TEST_F(MoeArguments, TheRouter) {
  refuse_router("moe: router_weight is bf16 [96, 2]", in({96, 2}), {.top_k = 1});
  refuse_router("a token has 4 experts; it may have from 1 to 2", in({2, 96}), {});
  refuse_router("router_bias is bf16 [3]", in({2, 96}), {.top_k = 1, .router_bias = in({3})});
  refuse_router("the router knows only 3", in({3, 96}), {.top_k = 1, .first_expert = 2});

  std::vector<float> weights(6);
  const auto route = [&](DType weights_dtype, const TensorView& logits) {
    moe_route({}, out({3, 2}, int32), {weights.data(), weights_dtype, {3, 2}}, logits);
  };
  expect_refusal("moe_route: logits is int32", [&] { route(fp32, in({3, 8}, int32)); });
  expect_refusal("a token has 2 experts", [&] { route(fp32, in({3, 1})); });
  expect_refusal("weights is bf16; it must be fp32", [&] { route(bf16, in({3, 8})); });
}

TEST_F(MoeArguments, Packing) {
  const Mxfp4View checkpoint{in({2, 64, 3, 16}, uint8), in({2, 64, 3}, uint8)};
  const std::int64_t bytes = packed_expert_bytes({2, 64, 96}, bf16);
  const TensorView storage = out({bytes}, uint8);
  expect_refusal("it must be dense uint8", [&] { pack_experts({}, out({bytes - 1}, uint8), checkpoint); });
  expect_refusal("activations is fp16", [&] { pack_experts({}, storage, checkpoint, {fp16}); });
  expect_refusal("scales is uint8 [2, 64, 4]",
                 [&] { pack_experts({}, storage, {checkpoint.blocks, in({2, 64, 4}, uint8)}); });

  std::vector<double> room(8192);
  PackedExperts packed = pack_experts({}, {room.data(), uint8, {bytes}}, checkpoint, {bf16, GateOrder::stacked});
  refuse_experts("w1 was packed for another gate_order", {packed, experts().w2});
  expect_refusal("out has room for [2, 32, 96]",
                 [&] { unpack_experts({}, {out({2, 32, 3, 16}, uint8), out({2, 32, 3}, uint8)}, packed); });
  packed.encoding = 99;
  refuse_experts("which pack_experts never gives", {packed, experts().w2});
}

}  // namespace
}  // namespace ridgeline
