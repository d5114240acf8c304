// The row ops in fp64, from the host's copies of their inputs.
#pragma once

#include <cstdint>
#include <span>

#include "harness/workloads/check.h"

namespace ridgeline::workloads {

// Null where absent.
struct RowInputs {
  const GuardedTensor* x = nullptr;
  const GuardedTensor* addend = nullptr;  // add's y, swiglu's up, or the residual
  const GuardedTensor* weight = nullptr;
  const GuardedTensor* dy = nullptr;
  const GuardedTensor* dsum = nullptr;
  const GuardedTensor* cos = nullptr;
  const GuardedTensor* sin = nullptr;
  const GuardedTensor* bias = nullptr;
  double eps = 0;
  double weight_offset = 0;
  bool centers = false;  // a norm is about the mean
  enum class Gate : std::uint8_t { silu, gelu, gelu_tanh } gate = Gate::silu;
  std::size_t rotary_dim = 0;
  bool interleaved = false;
};

// Each of these writes one row and returns its term size, as row_by_row() wants.
using RowReference = double (*)(const RowInputs& inputs, std::int64_t row, std::span<double> values);

double reference_add(const RowInputs& inputs, std::int64_t row, std::span<double> values);
double reference_glu(const RowInputs& inputs, std::int64_t row, std::span<double> values);
double reference_glu_dgate(const RowInputs& inputs, std::int64_t row, std::span<double> values);
double reference_glu_dup(const RowInputs& inputs, std::int64_t row, std::span<double> values);
double reference_rope(const RowInputs& inputs, std::int64_t row, std::span<double> values);
// x is the gradient of rope's output.
double reference_rope_dx(const RowInputs& inputs, std::int64_t row, std::span<double> values);
double reference_softmax(const RowInputs& inputs, std::int64_t row, std::span<double> values);
double reference_norm(const RowInputs& inputs, std::int64_t row, std::span<double> values);
double reference_norm_dx(const RowInputs& inputs, std::int64_t row, std::span<double> values);
// x is softmax's output.
double reference_softmax_dx(const RowInputs& inputs, std::int64_t row, std::span<double> values);
// x is softmax's input.
double reference_softmax_train_dx(const RowInputs& inputs, std::int64_t row, std::span<double> values);

// A row of these outputs draws on many rows of the inputs.
void reference_row_sum(const RowInputs& inputs, Expected& expected);
void reference_norm_gradient(const RowInputs& inputs, bool of_bias, Expected& expected);

}  // namespace ridgeline::workloads
