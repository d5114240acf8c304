#include "ops/rows/check/reference.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numbers>
#include <numeric>
#include <vector>

#include "runtime/parallel.h"

namespace ridgeline::workloads {
namespace {

using Row = std::vector<double>;

std::int64_t rows_per_thread(const RowInputs& inputs) { return (1 << 16) / (inputs.x->columns() + 1); }

// Zeros for an absent tensor.
Row row_of(const GuardedTensor* tensor, std::int64_t row, const RowInputs& inputs) {
  Row values(static_cast<std::size_t>(inputs.x->columns()));
  if (tensor != nullptr) tensor->read_row(row, values);
  return values;
}

Row z_of(const RowInputs& inputs, std::int64_t row) {
  Row z = row_of(inputs.x, row, inputs);
  if (inputs.addend != nullptr) std::ranges::transform(z, row_of(inputs.addend, row, inputs), z.begin(), std::plus{});
  return z;
}

double dot(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double mean_of(const Row& row) {
  return std::accumulate(row.begin(), row.end(), 0.0) / static_cast<double>(row.size());
}

Row centered(const RowInputs& inputs, Row row) {
  const double mean = inputs.centers ? mean_of(row) : 0;
  for (double& value : row) value -= mean;
  return row;
}

// Taking the mean off magnifies the rounding of z to fp32, which is about a 32nd of fp32's bound, by this much.
double cancellation(const RowInputs& inputs, std::int64_t row, double scale) {
  return inputs.centers ? std::abs(mean_of(z_of(inputs, row))) * scale / 32 : 0;
}

Row weight_of(const RowInputs& inputs) {
  Row weight = row_of(inputs.weight, 0, inputs);
  for (double& value : weight) value += inputs.weight_offset;
  return weight;
}

double inverse_rms(const Row& z, double eps) {
  return 1 / std::sqrt((dot(z, z) / static_cast<double>(z.size())) + eps);
}

// Turns softmax's output into its input's gradient.
double apply_softmax_gradient(const Row& dy, std::span<double> values) {
  const double mean = dot(values, dy);
  double squares = 0;
  for (std::size_t c = 0; c < values.size(); ++c) {
    squares += values[c] * values[c] * ((dy[c] * dy[c]) + (mean * mean));
    values[c] *= dy[c] - mean;
  }
  return std::sqrt(squares);
}

// An activation is x times the first of these, and the second is that one's derivative.
std::pair<double, double> gate_at(double x, const RowInputs& inputs) {
  const double root = std::sqrt(2 / std::numbers::pi);
  if (inputs.gate == RowInputs::Gate::gelu)
    return {std::erfc(-x / std::numbers::sqrt2) / 2, root / 2 * std::exp(-x * x / 2)};
  const bool cubic = inputs.gate == RowInputs::Gate::gelu_tanh;
  const double u = cubic ? 2 * root * (x + (0.044715 * x * x * x)) : x;
  const double gate = 1 / (1 + std::exp(-u));
  return {gate, gate / (1 + std::exp(u)) * (cubic ? 2 * root * (1 + (3 * 0.044715 * x * x)) : 1)};
}

// gelu's far tail magnifies any rounding of its input, and then underflows. It is judged beside a millionth of its
// factor.
double least_size(const RowInputs& inputs, std::span<const double> factor) {
  return inputs.gate == RowInputs::Gate::silu ? 0 : 1e-6 * std::sqrt(dot(factor, factor));
}

double times_gate(const GuardedTensor* factor, const RowInputs& inputs, std::int64_t row, std::span<double> values) {
  const Row gate = row_of(inputs.x, row, inputs);
  factor->read_row(row, values);
  const double size = least_size(inputs, values);
  for (std::size_t c = 0; c < values.size(); ++c) values[c] *= gate[c] * gate_at(gate[c], inputs).first;
  return size;
}

double rotated(double sign, const RowInputs& inputs, std::int64_t row, std::span<double> values) {
  const Row x = row_of(inputs.x, row, inputs);
  const std::size_t pairs = inputs.rotary_dim / 2;
  Row cos(static_cast<std::size_t>(inputs.cos->columns())), sin(cos.size());
  inputs.cos->read_row(row, cos);
  inputs.sin->read_row(row, sin);
  std::ranges::copy(x, values.begin());
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    const std::size_t a = inputs.interleaved ? 2 * pair : pair;
    const std::size_t b = a + (inputs.interleaved ? 1 : pairs);
    const auto of = [&](const Row& table, std::size_t column) { return table[table.size() == pairs ? pair : column]; };
    values[a] = (x[a] * of(cos, a)) - (sign * x[b] * of(sin, sign > 0 ? a : b));
    values[b] = (x[b] * of(cos, b)) + (sign * x[a] * of(sin, sign > 0 ? b : a));
  }
  return 0;
}

}  // namespace

double reference_glu(const RowInputs& inputs, std::int64_t row, std::span<double> values) {
  return times_gate(inputs.addend, inputs, row, values);
}

double reference_glu_dup(const RowInputs& inputs, std::int64_t row, std::span<double> values) {
  return times_gate(inputs.dy, inputs, row, values);
}

double reference_glu_dgate(const RowInputs& inputs, std::int64_t row, std::span<double> values) {
  const Row gate = row_of(inputs.x, row, inputs);
  const Row up = row_of(inputs.addend, row, inputs);
  inputs.dy->read_row(row, values);
  std::ranges::transform(values, up, values.begin(), std::multiplies{});
  double first_terms = std::pow(least_size(inputs, values), 2);
  for (std::size_t c = 0; c < values.size(); ++c) {
    const auto [open, slope] = gate_at(gate[c], inputs);
    first_terms += std::pow(values[c] * open, 2);
    values[c] *= open + (gate[c] * slope);
  }
  return std::sqrt(first_terms);
}

double reference_rope(const RowInputs& inputs, std::int64_t row, std::span<double> values) {
  return rotated(1, inputs, row, values);
}

double reference_rope_dx(const RowInputs& inputs, std::int64_t row, std::span<double> values) {
  return rotated(-1, inputs, row, values);
}

double reference_add(const RowInputs& inputs, std::int64_t row, std::span<double> values) {
  std::ranges::copy(z_of(inputs, row), values.begin());
  return 0;
}

double reference_softmax(const RowInputs& inputs, std::int64_t row, std::span<double> values) {
  inputs.x->read_row(row, values);
  const double peak = std::ranges::max(values);
  for (double& value : values) value = std::exp(value - peak);
  const double total = std::accumulate(values.begin(), values.end(), 0.0);
  for (double& value : values) value /= total;
  return 0;
}

double reference_softmax_dx(const RowInputs& inputs, std::int64_t row, std::span<double> values) {
  inputs.x->read_row(row, values);
  return apply_softmax_gradient(row_of(inputs.dy, row, inputs), values);
}

double reference_softmax_train_dx(const RowInputs& inputs, std::int64_t row, std::span<double> values) {
  reference_softmax(inputs, row, values);
  return apply_softmax_gradient(row_of(inputs.dy, row, inputs), values);
}

double reference_norm(const RowInputs& inputs, std::int64_t row, std::span<double> values) {
  const Row z = centered(inputs, z_of(inputs, row));
  const double scale = inverse_rms(z, inputs.eps);
  const Row weight = weight_of(inputs);
  const Row bias = row_of(inputs.bias, 0, inputs);
  for (std::size_t c = 0; c < values.size(); ++c) values[c] = (z[c] * scale * weight[c]) + bias[c];
  return cancellation(inputs, row, scale) * std::sqrt(dot(weight, weight));
}

double reference_norm_dx(const RowInputs& inputs, std::int64_t row, std::span<double> values) {
  const Row z = centered(inputs, z_of(inputs, row));
  const Row dsum = row_of(inputs.dsum, row, inputs);
  Row g = row_of(inputs.dy, row, inputs);
  std::ranges::transform(g, weight_of(inputs), g.begin(), std::multiplies{});
  const double scale = inverse_rms(z, inputs.eps);
  const double slope = scale * scale * dot(g, z) / static_cast<double>(z.size());
  const double level = inputs.centers ? mean_of(g) : 0;
  for (std::size_t c = 0; c < values.size(); ++c) values[c] = (scale * (g[c] - level - (z[c] * slope))) + dsum[c];
  return std::sqrt((scale * scale * dot(g, g)) + dot(dsum, dsum)) * std::max(cancellation(inputs, row, scale), 1.0);
}

void reference_row_sum(const RowInputs& inputs, Expected& expected) {
  Row squares(expected.values.size());
  const std::int64_t columns = static_cast<std::int64_t>(expected.columns);
  parallel_for(std::ssize(squares), rows_per_thread(inputs), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const std::int64_t row = (expected.rows[static_cast<std::size_t>(i / columns)] * columns) + (i % columns);
      const Row x = row_of(inputs.x, row, inputs);
      expected.values[static_cast<std::size_t>(i)] = std::accumulate(x.begin(), x.end(), 0.0);
      squares[static_cast<std::size_t>(i)] = dot(x, x);
    }
  });
  for (std::size_t i = 0; i < squares.size(); ++i) expected.term_sizes[i / expected.columns] += squares[i];
  for (double& size : expected.term_sizes) size = std::sqrt(size);
}

void reference_norm_gradient(const RowInputs& inputs, bool of_bias, Expected& expected) {
  if (expected.rows.empty()) return;
  std::mutex mutex;
  double squares = 0;
  parallel_for(inputs.x->rows(), rows_per_thread(inputs), [&](std::int64_t begin, std::int64_t end) {
    Row sums(expected.columns);
    double my_squares = 0;
    for (std::int64_t row = begin; row < end; ++row) {
      const Row z = centered(inputs, z_of(inputs, row));
      const Row dy = row_of(inputs.dy, row, inputs);
      const double scale = inverse_rms(z, inputs.eps);
      for (std::size_t c = 0; c < sums.size(); ++c) {
        const double term = of_bias ? dy[c] : dy[c] * z[c] * scale;
        sums[c] += term;
        my_squares += term * term;
      }
    }
    const std::scoped_lock lock(mutex);
    std::ranges::transform(expected.values, sums, expected.values.begin(), std::plus{});
    squares += my_squares;
  });
  expected.term_sizes[0] = std::sqrt(squares);
}

}  // namespace ridgeline::workloads
