
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "ops/matmul/check/workload.h"
#include "runtime/parallel.h"

namespace ridgeline::workloads {
namespace {

// The work is cut into blocks of sampled rows by columns, so that each element of b is converted once for many rows.
constexpr std::size_t kBlockRows = 128;
constexpr std::size_t kBlockColumns = 64;
constexpr std::size_t kDepthStep = 64;
constexpr std::int64_t kTermsPerThread = std::int64_t{1} << 22;

using Line = std::array<double, kBlockColumns>;

// One matrix of a batched tensor.
class Slice {
 public:
  Slice(const TensorView& view, const Dims& out_shape, std::int64_t batch) : view_(view) {
    for (int i = -3; i >= -view.rank(); --i) {
      first_ += batch % out_shape[i] * stride(i);
      batch /= out_shape[i];
    }
  }

  void read(std::int64_t row, std::int64_t column, std::span<double> values) const {
    read_values(view_.data(), view_.dtype(), first_ + (row * stride(-2)) + (column * stride(-1)), stride(-1), values);
  }

 private:
  std::int64_t stride(int dimension) const {
    return -dimension <= view_.rank() && view_.shape()[dimension] > 1 ? view_.strides()[dimension] : 0;
  }

  const TensorView& view_;
  std::int64_t first_ = 0;
};

// Some expected rows of one batch, as positions in Expected::rows, and some columns.
struct Block {
  std::size_t first_index;
  std::size_t row_count;
  std::size_t first_column;
  std::size_t column_count;
};

double activate(double x, const MatmulOptions& options) {
  switch (options.activation) {
    case Activation::relu:
      return std::max(x, 0.0);
    case Activation::leaky_relu:
      return x < 0 ? x * options.negative_slope : x;
    case Activation::gelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::silu:
      return x / (1 + std::exp(-x));
    default:
      return x;
  }
}

double sum_of_squares(const Line& line) { return std::inner_product(line.begin(), line.end(), line.begin(), 0.0); }

class BlockProduct {
 public:
  BlockProduct(const MatmulCall& call, const Expected& expected, const Block& block)
      : call_(call),
        block_(block),
        rows_(std::span(expected.rows).subspan(block.first_index, block.row_count)),
        batch_(rows_.front() / call.out.shape()[-2]),
        sums_(block.row_count),
        term_squares_(block.row_count) {
    const auto depth = static_cast<std::size_t>(call.a.shape()[-1]);
    for (std::size_t k = 0; k < depth; k += kDepthStep) add_terms(k, std::min(kDepthStep, depth - k));
  }

  // Writes the block's values. Returns each row's sum of squared terms.
  std::vector<double> finish(Expected& expected) {
    const Line bias = columns_of(call_.options.bias, 0);
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      const double scale = row_scale(i);
      const std::span<double> values = expected.row(block_.first_index + i).subspan(block_.first_column);
      for (std::size_t j = 0; j < block_.column_count; ++j) {
        values[j] = activate((scale * sums_[i][j]) + bias[j], call_.options);
      }
      term_squares_[i] = (scale * scale * term_squares_[i]) + sum_of_squares(bias);
    }
    return term_squares_;
  }

 private:
  Slice slice_of(const TensorView& view) const { return {view, call_.out.shape(), batch_}; }
  std::int64_t row_at(std::size_t i) const { return rows_[i] % call_.out.shape()[-2]; }

  Line columns_of(const Slice& slice, std::size_t row) const {
    Line line{};
    slice.read(static_cast<std::int64_t>(row), static_cast<std::int64_t>(block_.first_column),
               std::span(line).first(block_.column_count));
    return line;
  }

  Line columns_of(const std::optional<TensorView>& vector, double if_absent) const {
    if (vector) return columns_of(slice_of(*vector), 0);
    Line line;
    line.fill(if_absent);
    return line;
  }

  double row_scale(std::size_t i) const {
    const std::optional<TensorView>& scale = call_.options.scale_a;
    if (!scale) return 1;
    double value = 0;
    const bool flat = scale->rank() == 1;
    slice_of(*scale).read(flat ? 0 : row_at(i), flat ? row_at(i) : 0, {&value, 1});
    return value;
  }

  void add_terms(std::size_t first_k, std::size_t depth) {
    const Line scales = columns_of(call_.options.scale_b, 1);
    const Slice a_slice = slice_of(call_.a);
    const Slice b_slice = slice_of(call_.b);
    std::array<Line, kDepthStep> b;
    std::array<double, kDepthStep> b_squares;
    for (std::size_t k = 0; k < depth; ++k) {
      b[k] = columns_of(b_slice, first_k + k);
      for (std::size_t j = 0; j < kBlockColumns; ++j) b[k][j] *= scales[j];
      b_squares[k] = sum_of_squares(b[k]);
    }
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      std::array<double, kDepthStep> a;
      a_slice.read(row_at(i), static_cast<std::int64_t>(first_k), std::span(a).first(depth));
      Line sums = sums_[i];
      for (std::size_t k = 0; k < depth; ++k) {
        for (std::size_t j = 0; j < kBlockColumns; ++j) sums[j] += a[k] * b[k][j];
        term_squares_[i] += a[k] * a[k] * b_squares[k];
      }
      sums_[i] = sums;
    }
  }

  const MatmulCall& call_;
  Block block_;
  std::span<const std::int64_t> rows_;
  std::int64_t batch_;
  std::vector<Line> sums_;
  std::vector<double> term_squares_;
};

std::vector<Block> blocks_of(const Expected& expected, std::int64_t rows_per_batch) {
  std::vector<Block> blocks;
  for (std::size_t first = 0, end = 0; first < expected.rows.size(); first = end) {
    const std::size_t limit = std::min(first + kBlockRows, expected.rows.size());
    while (end < limit && expected.rows[end] / rows_per_batch == expected.rows[first] / rows_per_batch) ++end;
    for (std::size_t column = 0; column < expected.columns; column += kBlockColumns) {
      blocks.push_back({first, end - first, column, std::min(kBlockColumns, expected.columns - column)});
    }
  }
  return blocks;
}

}  // namespace

void compute_matmul_reference(const MatmulCall& call, Expected& expected) {
  const std::vector<Block> blocks = blocks_of(expected, call.out.shape()[-2]);
  std::vector<std::vector<double>> term_squares(blocks.size());
  const std::int64_t terms_per_block = std::int64_t{kBlockRows * kBlockColumns} * (call.a.shape()[-1] + 1);
  parallel_for(std::ssize(blocks), kTermsPerThread / terms_per_block, [&](std::int64_t begin, std::int64_t end) {
    for (auto i = static_cast<std::size_t>(begin); i < static_cast<std::size_t>(end); ++i) {
      term_squares[i] = BlockProduct(call, expected, blocks[i]).finish(expected);
    }
  });
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    for (std::size_t row = 0; row < blocks[i].row_count; ++row) {
      expected.term_sizes[blocks[i].first_index + row] += term_squares[i][row];
    }
  }
  for (double& size : expected.term_sizes) size = std::sqrt(size);
}

}  // namespace ridgeline::workloads
