#include "ops/cross_entropy/check/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/parallel.h"

namespace ridgeline::workloads {
namespace {

std::vector<double> rows_of(const GuardedTensor& tensor, std::int64_t first, std::int64_t count) {
  std::vector<double> values(static_cast<std::size_t>(count * tensor.columns()));
  for (std::int64_t i = 0; i < count; ++i)
    tensor.read_row(first + i, std::span(values).subspan(i * tensor.columns(), tensor.columns()));
  return values;
}

}  // namespace

ExactSoftmax::ExactSoftmax(std::vector<double> logits, const CrossEntropyOptions& options)
    : scores_(std::move(logits)), options_(options) {
  if (const double cap = options.softcap.value_or(0); cap > 0) {
    for (double& score : scores_) score = cap * std::tanh(score / cap);
  }
  const double peak = std::ranges::max(scores_);
  double sum = 0;
  for (const double score : scores_) sum += std::exp(score - peak);
  lse_ = peak + std::log(sum);
  mean_ = std::reduce(scores_.begin(), scores_.end()) / static_cast<double>(scores_.size());
}

double ExactSoftmax::loss(std::int64_t target) const {
  const double smoothing = options_.label_smoothing;
  return lse_ - ((1 - smoothing) * scores_[target]) - (smoothing * mean_) + (options_.z_loss * lse_ * lse_);
}

double ExactSoftmax::probability(std::int64_t index) const {
  return std::exp(scores_[index] - lse_) * (1 + (2 * options_.z_loss * lse_));
}

double ExactSoftmax::terms(std::int64_t target, std::int64_t index) const {
  const double smoothing = options_.label_smoothing;
  return (std::abs(probability(index)) * std::max(std::abs(scores_[index]), 1.0)) +
         (smoothing / static_cast<double>(scores_.size())) + (index == target ? 1 - smoothing : 0);
}

double ExactSoftmax::gradient(std::int64_t target, std::int64_t index) const {
  const double smoothing = options_.label_smoothing;
  const double wanted = (smoothing / static_cast<double>(scores_.size())) + (index == target ? 1 - smoothing : 0);
  const double tangent = options_.softcap ? scores_[index] / *options_.softcap : 0;
  return (probability(index) - wanted) * (1 - (tangent * tangent));
}

LossReference::LossReference(const GuardedTensor& target, const GuardedTensor& dlosses,
                             const CrossEntropyOptions& options)
    : options_(options), targets_(rows_of(target, 0, target.rows())), dlosses_(rows_of(dlosses, 0, dlosses.rows())) {}

void LossReference::project(std::span<const Factors> terms, const GuardedTensor* bias, const Symmetry& symmetry) {
  symmetry_ = symmetry;
  const std::int64_t distinct = symmetry.tokens;
  const std::int64_t classes = terms[0].second->rows();
  std::vector logits(distinct, bias != nullptr ? rows_of(*bias, 0, 1) : std::vector<double>(classes));
  for (const Factors& term : terms) {
    const std::vector<double> x = rows_of(*term.first, 0, distinct);
    parallel_for(classes, 64, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t index = begin; index < end; ++index) {
        const std::vector<double> weight = rows_of(*term.second, index, 1);
        for (std::int64_t token = 0; token < distinct; ++token)
          logits[token][index] +=
              std::transform_reduce(weight.begin(), weight.end(), x.begin() + (token * std::ssize(weight)), 0.0);
      }
    });
  }
  for (std::vector<double>& row : logits) projected_.emplace_back(std::move(row), options_);
}

ExactSoftmax LossReference::softmax_of(const GuardedTensor& logits, std::int64_t token) const {
  return {rows_of(logits, token, 1), options_};
}

// An error in a logarithm is already relative, so a small loss is judged against 1.
void LossReference::fill_losses(Expected& expected, const GuardedTensor* logits) const {
  row_by_row([&](std::int64_t row, std::span<double> values) {
    for (std::int64_t token = row * std::ssize(values); double& value : values) {
      if (counts(token))
        value = logits != nullptr ? softmax_of(*logits, token).loss(target(token))
                                  : projected(token).loss(place_of(token, target(token)));
      ++token;
    }
    return std::sqrt(static_cast<double>(values.size()));
  })(expected);
}

void LossReference::fill_dlogits(Expected& expected, const GuardedTensor& logits) const {
  row_by_row([&](std::int64_t token, std::span<double> values) {
    if (!counts(token)) return 0.0;
    const ExactSoftmax softmax = softmax_of(logits, token);
    for (std::int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = dlosses_[token] * softmax.gradient(target(token), i);
    return std::abs(dlosses_[token]);  // the target's term
  })(expected);
}

double LossReference::add_term(std::span<double> sum, std::size_t token, std::int64_t index,
                               std::span<const double> along) const {
  if (!counts(token)) return 0;
  const std::int64_t wanted = place_of(token, target(token));
  const std::int64_t place = place_of(token, index);
  const double gradient = dlosses_[token] * projected(token).gradient(wanted, place);
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += gradient * along[i];
  const double size = dlosses_[token] * projected(token).terms(wanted, place);
  return size * size * std::transform_reduce(along.begin(), along.end(), along.begin(), 0.0);
}

void LossReference::fill_dx(Expected& expected, const GuardedTensor& weight) const {
  parallel_for(std::ssize(expected.rows), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = 0; index < weight.rows(); ++index) {
      const std::vector<double> along = rows_of(weight, index, 1);
      for (std::int64_t i = begin; i < end; ++i)
        expected.term_sizes[i] += add_term(expected.row(i), expected.rows[i], index, along);
    }
  });
  for (double& size : expected.term_sizes) size = std::sqrt(size);
}

void LossReference::fill_dweight(Expected& expected, const GuardedTensor& x) const {
  const std::vector<double> all = rows_of(x, 0, x.rows());
  row_by_row([&](std::int64_t index, std::span<double> values) {
    double squares = 0;
    for (std::size_t token = 0; token < targets_.size(); ++token)
      squares += add_term(values, token, index, std::span(all).subspan(token * values.size(), values.size()));
    return std::sqrt(squares);
  })(expected);
}

void LossReference::fill_dbias(Expected& expected) const {
  constexpr double kOne = 1;
  double squares = 0;
  for (std::size_t index = 0; index < expected.columns; ++index) {
    for (std::size_t token = 0; token < targets_.size(); ++token)
      squares += add_term(expected.row(0).subspan(index, 1), token, static_cast<std::int64_t>(index), {&kOne, 1});
  }
  expected.term_sizes[0] = std::sqrt(squares);
}

}  // namespace ridgeline::workloads
