#include <gmock/gmock.h>

#include <array>
#include <functional>
#include <vector>

#include "ridgeline/ridgeline.h"
#include "support/errors.h"

namespace ridgeline {
namespace {

using enum DType;

class Mxfp4Arguments : public testing::Test {
 protected:
  // Each has memory of its own.
  TensorView tensor(DType dtype, const Dims& shape, const Dims& strides = {}) {
    return {memory_.emplace_back(1024).data(), dtype, shape, strides};
  }

  static void expect_refusal(const std::string& text, const std::function<void()>& call) {
    EXPECT_THAT(call, fails_with<InvalidArgument>(text));
  }

 private:
  std::vector<std::vector<double>> memory_;
};

TEST_F(Mxfp4Arguments, ShapesDTypesAndMemory) {
  const TensorView blocks = tensor(uint8, {3, 2, 16});
  const TensorView scales = tensor(uint8, {3, 2});
  const TensorView x = tensor(bf16, {3, 64});
  const auto refuse = [](const std::string& text, const Mxfp4View& packed, const TensorView& plain) {
    expect_refusal(text, [&] { quantize_mxfp4({}, packed, plain); });
    expect_refusal(text, [&] { dequantize_mxfp4({}, plain, packed); });
  };
  refuse("is e4m3; it must be fp16, bf16 or fp32", {blocks, scales}, tensor(e4m3, {3, 64}));
  refuse("the last is a multiple of 32", {blocks, scales}, tensor(bf16, {3, 48}));
  refuse("it must have 1 to 7 dimensions", {blocks, scales}, tensor(bf16, {}));
  refuse("it must have 1 to 7 dimensions", {blocks, scales}, tensor(bf16, {1, 1, 1, 1, 1, 1, 1, 32}));
  refuse("but blocks is uint8 [3, 32]; it must be uint8 [3, 2, 16]", {tensor(uint8, {3, 32}), scales}, x);
  refuse("but scales is int8 [3, 2]; it must be uint8 [3, 2]", {blocks, tensor(int8, {3, 2})}, x);
  refuse("overlaps", {blocks, {x.data(), uint8, {3, 2}}}, x);
  expect_refusal("blocks overlaps scales", [&] { quantize_mxfp4({}, {blocks, {blocks.data(), uint8, {3, 2}}}, x); });
  expect_refusal("may overlap each other",
                 [&] { dequantize_mxfp4({}, tensor(bf16, {3, 64}, {0, 1}), {blocks, scales}); });
}

TEST_F(Mxfp4Arguments, NoOtherOpTakesItsBytesForNumbers) {
  const auto rows = [&] { return tensor(uint8, {8, 8}); };
  const auto heads = [&] { return tensor(uint8, {1, 1, 8, 8}); };
  expect_refusal("a and b are uint8", [&] { matmul({}, tensor(fp32, {8, 8}), rows(), rows()); });
  expect_refusal("out is uint8", [&] { matmul({}, rows(), tensor(bf16, {8, 8}), tensor(bf16, {8, 8})); });
  expect_refusal("is uint8", [&] { add({}, rows(), rows(), rows()); });
  expect_refusal("is uint8", [&] { row_sum({}, tensor(fp32, {8}), rows()); });
  expect_refusal("is uint8", [&] { softmax({}, rows(), rows()); });
  expect_refusal("is uint8", [&] { rms_norm({}, rows(), rows(), tensor(fp32, {8})); });
  expect_refusal("are uint8", [&] { attention({}, tensor(bf16, {1, 1, 8, 8}), heads(), heads(), heads()); });
  expect_refusal("are uint8", [&] { attention_decode({}, heads(), heads(), heads(), heads(), tensor(int32, {1})); });
}

}  // namespace
}  // namespace ridgeline
