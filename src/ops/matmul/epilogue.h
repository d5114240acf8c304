// The maths after the sum, shared by every back end.
#pragma once

#include <cmath>

#include "kernel/epilogue/activations.h"
#include "ops/matmul/problem.h"
#include "runtime/elements.h"

namespace ridgeline::ops::matmul {

// Calls use(f) with the activation as a function of one float, so that the choice is made outside use's loops.
template <class Use>
RIDGELINE_HOST_DEVICE void with_activation(const Epilogue& epilogue, Use use) {
  switch (epilogue.activation) {
    case Activation::relu:
      return use([](float x) { return relu(x); });
    case Activation::leaky_relu:
      return use([slope = epilogue.negative_slope](float x) { return leaky_relu(x, slope); });
    case Activation::gelu:
      return use([](float x) { return cheap_gelu(x); });
    case Activation::silu:
      return use([](float x) { return silu(x).value; });
    case Activation::none:
      return;
  }
}

// Applies the epilogue to kCount sums along a row, and stores those that lie inside the output.
template <int kCount>
RIDGELINE_HOST_DEVICE void finish_run(const Problem& problem, Batch batch, std::int64_t row, std::int64_t column,
                                      float* sums) {
  const Epilogue& epilogue = problem.epilogue;
  const int inside = problem.n - column < kCount ? static_cast<int>(problem.n - column) : kCount;
  const auto for_each_in = [&](const Matrix& matrix, auto use) {
    if (matrix.data == nullptr) return;
    const std::int64_t first = matrix.offset(batch, row, column);
    for (int i = 0; i < kCount; ++i) {
      if (i == 0 || i < inside) use(sums[i], matrix, first + (i * matrix.column_stride));
    }
  };
  const auto scale = [](float& sum, const Matrix& by, std::int64_t at) {
    sum *= static_cast<const float*>(by.data)[at];
  };
  for_each_in(epilogue.row_scale, scale);
  for_each_in(epilogue.column_scale, scale);
  for_each_in(epilogue.bias,
              [](float& sum, const Matrix& bias, std::int64_t at) { sum += load_float(bias.data, bias.dtype, at); });
  with_activation(epilogue, [&](auto activate) {
    for (int i = 0; i < kCount; ++i) sums[i] = activate(sums[i]);
  });
  for_each_in(problem.out,
              [](float sum, const Matrix& out, std::int64_t at) { store_float(out.data, out.dtype, at, sum); });
}

RIDGELINE_HOST_DEVICE void finish_element(const Problem& problem, Batch batch, std::int64_t row, std::int64_t column,
                                          float sum) {
  finish_run<1>(problem, batch, row, column, &sum);
}

// Integer sums are unsigned so that they wrap.
RIDGELINE_HOST_DEVICE float float_of_sum(std::uint32_t sum) {
  return static_cast<float>(static_cast<std::int32_t>(sum));
}

RIDGELINE_HOST_DEVICE void finish_element(const Problem& problem, Batch batch, std::int64_t row, std::int64_t column,
                                          std::uint32_t sum) {
  if (problem.out.dtype != DType::int32) return finish_element(problem, batch, row, column, float_of_sum(sum));
  static_cast<std::uint32_t*>(problem.out.data)[problem.out.offset(batch, row, column)] = sum;
}

RIDGELINE_HOST_DEVICE void finish_element(const Problem& problem, Batch batch, std::int64_t row, std::int64_t column,
                                          double sum) {
  const Matrix& bias = problem.epilogue.bias;
  if (bias.data != nullptr) sum += static_cast<const double*>(bias.data)[bias.offset(batch, row, column)];
  static_cast<double*>(problem.out.data)[problem.out.offset(batch, row, column)] = sum;
}

}  // namespace ridgeline::ops::matmul
