// A product of matrices with a quantised weight, as its kernels see it. It is not empty, though K may be zero.
#pragma once

#include "ridgeline/linear.h"
#include "ridgeline/matmul.h"

namespace ridgeline::ops::linear {

constexpr int kBlock = 128;  // the side of a block of an fp8 weight, and the length of one of x

struct Problem {
  TensorView out;                      // [M, N]
  TensorView x;                        // [M, K]
  std::optional<TensorView> x_scales;  // if it is fp8, as its weight then is
  QuantizedWeight weight;
  MatmulOptions epilogue;  // its bias and activation

  std::int64_t m() const { return out.shape()[0]; }
  std::int64_t n() const { return out.shape()[1]; }
  std::int64_t k() const { return x.shape()[1]; }
  const Fp8View* fp8() const { return std::get_if<Fp8View>(&weight); }
};

}  // namespace ridgeline::ops::linear
