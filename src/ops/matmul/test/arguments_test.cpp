// Each refusal names its cause and leaves the output as it was.
#include <gmock/gmock.h>

#include <algorithm>
#include <vector>

#include "harness/workloads/buffer.h"
#include "ridgeline/ridgeline.h"
#include "support/errors.h"
#include "support/gpu.h"

namespace ridgeline {
namespace {

using enum DType;

class MatmulArguments : public testing::Test {
 protected:
  TensorView in(DType dtype, const Dims& shape) const { return {inputs_.data(), dtype, shape}; }
  TensorView out(DType dtype, const Dims& shape, const Dims& strides = {}) {
    return {output_.data(), dtype, shape, strides};
  }

  template <class Exception = InvalidArgument>
  void expect_refusal(const std::string& text, const TensorView& result, const TensorView& a, const TensorView& b,
                      const MatmulOptions& options = {}, const Context& context = {}) {
    EXPECT_THAT([&] { matmul(context, result, a, b, options); }, fails_with<Exception>(text));
    EXPECT_EQ(std::ranges::count(output_, 7.0), std::ssize(output_)) << text;
  }

  template <class Exception = InvalidArgument>
  void expect_refusal(const std::string& text, const MatmulOptions& options, const Context& context = {}) {
    expect_refusal<Exception>(text, out(fp32, {2, 4, 6}), in(fp32, {2, 4, 5}), in(fp32, {5, 6}), options, context);
  }

 private:
  std::vector<double> inputs_ = std::vector(256, 0.0);
  std::vector<double> output_ = std::vector(256, 7.0);
};

TEST_F(MatmulArguments, Shapes) {
  expect_refusal("matmul: a is [4, 5] but b is [3, 6]; a's columns must equal b's rows", out(fp32, {4, 6}),
                 in(fp32, {4, 5}), in(fp32, {3, 6}));
  expect_refusal("each needs at least two dimensions", out(fp32, {6}), in(fp32, {5}), in(fp32, {5, 6}));
  expect_refusal("batch dimensions must be equal or 1", out(fp32, {3, 4, 6}), in(fp32, {2, 4, 5}), in(fp32, {3, 5, 6}));
  expect_refusal("out is [6, 4] but the product of [4, 5] and [5, 6] is [4, 6]", out(fp32, {6, 4}), in(fp32, {4, 5}),
                 in(fp32, {5, 6}));
  expect_refusal("is [2, 4, 6]", out(fp32, {4, 6}), in(fp32, {2, 4, 5}), in(fp32, {5, 6}));
}

TEST_F(MatmulArguments, DTypes) {
  const auto expect = [&](const std::string& text, DType result, DType a, DType b, const MatmulOptions& options = {}) {
    expect_refusal(text, out(result, {4, 6}), in(a, {4, 5}), in(b, {5, 6}), options);
  };
  expect("a is fp16 but b is bf16", fp16, fp16, bf16);
  expect("a is e4m3 but b is fp16", fp16, e4m3, fp16);
  expect("a and b are int32", int32, int32, int32);
  expect("a product of fp64 is fp64", fp32, fp64, fp64);
  expect("bias is fp32 but out is fp64", fp64, fp64, fp64, {.bias = in(fp32, {6})});
  expect("fp64 takes no scale or activation", fp64, fp64, fp64, {.scale_a = in(fp32, {})});
  expect("out is int32; use fp16", int32, fp16, fp16);
  expect("out is e4m3", e4m3, e4m3, e4m3);
  expect("out is int8; use int32, fp16", int8, int8, int8);
  expect("takes no bias, scale or activation", int32, int8, int8, {.activation = Activation::relu});
}

TEST_F(MatmulArguments, Options) {
  expect_refusal("bias is [4] but out is [2, 4, 6]; it must be one element, [6] or [..., 1, 6]",
                 {.bias = in(fp32, {4})});
  expect_refusal("bias is [4, 6]", {.bias = in(fp32, {4, 6})});
  expect_refusal("bias is [3, 1, 6]", {.bias = in(fp32, {3, 1, 6})});
  expect_refusal("bias is [1, 1, 1, 6]", {.bias = in(fp32, {1, 1, 1, 6})});
  expect_refusal("bias is int32", {.bias = in(int32, {6})});
  expect_refusal("scale_a is [6] but out is [2, 4, 6]; it must be one element, [4] or [..., 4, 1]",
                 {.scale_a = in(fp32, {6})});
  expect_refusal("scale_b is [6, 1]", {.scale_b = in(fp32, {6, 1})});
  expect_refusal("scales must be fp32", {.scale_a = in(fp16, {})});
}

TEST_F(MatmulArguments, Memory) {
  expect_refusal("out overlaps a", out(fp32, {4, 4}), out(fp32, {4, 4}), in(fp32, {4, 4}));
  expect_refusal("out overlaps bias", {.bias = out(fp32, {6})});
  expect_refusal("may overlap each other", out(fp32, {4, 4}, {0, 1}), in(fp32, {4, 4}), in(fp32, {4, 4}));
  expect_refusal("out is read-only", in(fp32, {4, 4}), out(fp32, {4, 4}), out(fp32, {4, 4}));
}

TEST_F(MatmulArguments, Kernels) {
  expect_refusal<Unsupported>("sm90_stream_k: its back end does not run on this device", {},
                              {.backend = Backend::sm90});
  expect_refusal<Unsupported>("no kernel named fastest", {}, {.kernel = "fastest"});
  expect_refusal<Error>("cuda:99", {}, {.device = cuda_device(99)});
}

using GpuMatmulArguments = MatmulArguments;

TEST_F(GpuMatmulArguments, TensorsOnAnotherDevice) {
  RIDGELINE_SKIP_WITHOUT_GPU();
  const workloads::Buffer card(cuda_device(0), 1024);
  const TensorView on_card(card.data(), fp32, {4, 4});
  expect_refusal("a is on cuda:0 but the context's device is cpu", out(fp32, {4, 4}), on_card, in(fp32, {4, 4}));
  expect_refusal("out is on cpu but the context's device is cuda:0", out(fp32, {4, 4}), on_card, on_card, {},
                 {.device = cuda_device(0)});
}

}  // namespace
}  // namespace ridgeline
