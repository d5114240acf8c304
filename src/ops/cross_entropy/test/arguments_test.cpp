// Each refusal names its cause and leaves the outputs as they were.
#include <gmock/gmock.h>

#include <algorithm>
#include <vector>

#include "ridgeline/ridgeline.h"

namespace ridgeline {
namespace {

using enum DType;

class CrossEntropyArguments : public testing::Test {
 protected:
  TensorView in(DType dtype, const Dims& shape) const { return {zeros_.data(), dtype, shape}; }
  TensorView out(std::size_t place, const Dims& shape) { return {&outputs_[64 * place], fp32, shape}; }

  template <class Call>
  void expect_refusal(const std::string& text, const Call& call) {
    EXPECT_THAT(call, testing::ThrowsMessage<InvalidArgument>(testing::HasSubstr(text)));
    EXPECT_EQ(std::ranges::count(outputs_, 7.0F), std::ssize(outputs_)) << text;
  }

  void refuse(const std::string& text, const TensorView& logits, const TensorView& target,
              const CrossEntropyOptions& options = {}) {
    expect_refusal(text, [&] { cross_entropy({}, out(0, {2}), out(1, {2, 2}), logits, target, options); });
  }

  void refuse_head(const std::string& text, const std::vector<LinearTerm>& terms,
                   const LinearCrossEntropyOptions& options = {}) {
    expect_refusal(text, [&] { linear_cross_entropy({}, out(0, {2}), terms, in(int32, {2}), options); });
  }

 private:
  std::vector<float> zeros_ = std::vector(256, 0.0F);
  std::vector<float> outputs_ = std::vector(256, 7.0F);
};

TEST_F(CrossEntropyArguments, Logits) {
  const TensorView logits = in(bf16, {2, 5});
  const TensorView target = in(int32, {2});
  refuse("logits is fp64", in(fp64, {2, 5}), target);
  refuse("logits has no dimensions", in(bf16, {}), target);
  refuse("there are 0 classes", in(bf16, {2, 0}), target);
  refuse("target is int32 [3]; it must be int32 [2]", logits, in(int32, {3}));
  refuse("target is fp32 [2]", logits, in(fp32, {2}));
  refuse("label_smoothing is 2", logits, target, {.label_smoothing = 2});
  refuse("softcap is 0", logits, target, {.softcap = 0});
  refuse("z_loss is -1", logits, target, {.z_loss = -1});
  refuse("overlaps logits", out(0, {2, 5}), target);
  const std::array wild{0, 5};
  refuse("the target of token 1 is 5; it must be from 0 to 4", logits, {wild.data(), int32, {2}});
}

TEST_F(CrossEntropyArguments, Heads) {
  const TensorView x = in(fp32, {2, 3});
  const TensorView weight = in(fp32, {5, 3});
  const TensorView dlosses = in(fp32, {2});
  refuse_head("there are no terms", {});
  refuse_head("weight is fp32 [3, 5]; it must be fp32 [3, 3]", {{x, in(fp32, {3, 5})}});
  refuse_head("weight is bf16 [5, 3]", {{x, in(bf16, {5, 3})}});
  refuse_head("x is fp32 [4, 1]; it must be fp32 [2, 1]", {{x, weight}, {in(fp32, {4, 1}), in(fp32, {5, 1})}});
  refuse_head("bias is fp32 [3]", {{x, weight}}, {.bias = in(fp32, {3})});
  refuse_head("a dbias but no bias", {{x, weight}}, {.dbias = out(1, {5}), .dlosses = dlosses});
  refuse_head("gradients need dlosses", {{x, weight, out(1, {2, 3})}});
  refuse_head("dx overlaps dweight", {{x, weight, out(1, {2, 3}), out(1, {5, 3})}}, {.dlosses = dlosses});
  refuse_head("scratch_bytes is -1", {{x, weight}}, {.scratch_bytes = -1});
}

}  // namespace
}  // namespace ridgeline
