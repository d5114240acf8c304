#include "ops/linear/check/workload.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ridgeline/linear.h"
#include "runtime/elements.h"
#include "runtime/parallel.h"
#include "runtime/text.h"

namespace ridgeline::workloads {
namespace {

constexpr std::int64_t kBlock = 128;
constexpr std::int64_t kCodes = 32;  // in a block of MXFP4

}  // namespace

std::string text_of(const LinearSpec& spec) {
  return concat(spec.x, " times ", spec.mxfp4 ? concat("MXFP4 near 2^", spec.mean_scale - 127, ' ') : "fp8 ", spec.m,
                'x', spec.n, 'x', spec.k, is_fp8(spec.x) ? concat(" into ", spec.out, ", scales ", spec.of_scales) : "",
                spec.bias ? ", bias" : "", spec.activation == Activation::none ? "" : ", relu", ", rows ", spec.of_rows,
                ", weight ", spec.of_weight);
}

LinearWorkload::LinearWorkload(const LinearSpec& spec) : spec_(spec) {
  const Normal scales{.mean = 0.25, .deviation = 0.125};
  const std::int64_t blocks = ceil_div(spec.k, kBlock);
  const DType out = is_fp8(spec.x) ? spec.out : spec.x;
  x_ = &add_input({"x", spec.x, {spec.m, spec.k}, spec.of_rows});
  if (spec.mxfp4) {
    weight_ = &add_input({"blocks", DType::uint8, {spec.n, spec.k / kCodes, kCodes / 2}, spec.of_weight},
                         {.mean = 128, .deviation = 64});
    scales_ =
        &add_input({"scales", DType::uint8, {spec.n, spec.k / kCodes}}, {.mean = spec.mean_scale, .deviation = 1.5});
  } else {
    weight_ = &add_input({"values", DType::e4m3, {spec.n, spec.k}, spec.of_weight});
    scales_ = &add_input({"scales", DType::fp32, {ceil_div(spec.n, kBlock), blocks}}, scales);
  }
  if (is_fp8(spec.x)) x_scales_ = &add_input({"x's scales", DType::fp32, {spec.m, blocks}, spec.of_scales}, scales);
  if (spec.bias) bias_ = &add_input({"bias", out, {spec.n}});
  // As matmul's bound for fp8, whose tensor cores keep fewer bits.
  const double tolerance = std::max(is_fp8(spec.x) ? 1e-3 : 0, tolerance_of(out));
  out_ = &add_output({"out", out, {spec.m, spec.n}, spec.of_rows},
                     {[this](Expected& expected) { fill(expected); }, tolerance, spec.k});
}

void LinearWorkload::read_weight(std::int64_t row, std::span<double> values) const {
  const std::vector<double> scales = scales_->row_at(spec_.mxfp4 ? row : row / kBlock);
  if (!spec_.mxfp4) {
    weight_->read_row(row, values);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] *= scales[i / kBlock];
    return;
  }
  constexpr std::array kMagnitudes{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  std::array<double, kCodes / 2> bytes{};
  for (std::size_t block = 0; block < scales.size(); ++block) {
    weight_->read_row((row * std::ssize(scales)) + static_cast<std::int64_t>(block), bytes);
    const double scale = std::exp2(scales[block] - 127);
    for (std::size_t i = 0; i < kCodes; ++i) {
      const unsigned code = static_cast<unsigned>(bytes[i / 2]) >> (4 * (i % 2));
      values[(block * kCodes) + i] = kMagnitudes[code % 8] * ((code & 8U) != 0 ? -scale : scale);
    }
  }
}

// Each row of the weight is read once, for all the tokens.
void LinearWorkload::fill(Expected& expected) const {
  std::vector<std::vector<double>> tokens;
  for (const std::int64_t row : expected.rows) {
    std::vector<double>& token = tokens.emplace_back(x_->row_at(row));
    for (std::int64_t i = 0; x_scales_ != nullptr && i < spec_.k; ++i) token[i] *= x_scales_->value_at(row, i / kBlock);
  }
  std::vector<double> squares(tokens.size() * spec_.n);
  parallel_for(spec_.n, 16, [&](std::int64_t begin, std::int64_t end) {
    std::vector<double> weights(spec_.k);
    for (std::int64_t column = begin; column < end; ++column) {
      read_weight(column, weights);
      for (std::size_t t = 0; t < tokens.size(); ++t) {
        double sum = bias_ == nullptr ? 0 : bias_->value_at(0, column);
        double own_squares = sum * sum;
        for (std::size_t i = 0; i < weights.size(); ++i) {
          const double term = tokens[t][i] * weights[i];
          sum += term;
          own_squares += term * term;
        }
        expected.row(t)[column] = spec_.activation == Activation::none ? sum : std::max(sum, 0.0);
        squares[(t * spec_.n) + column] = own_squares;
      }
    }
  });
  for (std::size_t t = 0; t < tokens.size(); ++t) {
    const std::span own = std::span(squares).subspan(t * spec_.n, spec_.n);
    expected.term_sizes[t] = std::sqrt(std::reduce(own.begin(), own.end()));
  }
}

double LinearWorkload::flops() const {
  return 2 * static_cast<double>(spec_.m * spec_.n) * static_cast<double>(spec_.k);
}

void LinearWorkload::run(const Context& context) const {
  if (x_scales_ != nullptr) {
    return matmul(context, out_->view(), x_->view(), weight_->view().transposed(),
                  {.bias = view_if_present(bias_),
                   .activation = spec_.activation,
                   .scale_a = x_scales_->view(),
                   .scale_b = scales_->view().transposed()});
  }
  const QuantizedWeight weight = spec_.mxfp4 ? QuantizedWeight(Mxfp4View{weight_->view(), scales_->view()})
                                             : Fp8View{weight_->view(), scales_->view()};
  linear(context, out_->view(), x_->view(), weight, {.bias = view_if_present(bias_), .allow_fp8 = false});
}

}  // namespace ridgeline::workloads
