// The losses and gradients in fp64, from the inputs' host copies.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "harness/workloads/check.h"
#include "ridgeline/cross_entropy.h"

namespace ridgeline::workloads {

// One token's softmax.
class ExactSoftmax {
 public:
  ExactSoftmax(std::vector<double> logits, const CrossEntropyOptions& options);

  double loss(std::int64_t target) const;
  double gradient(std::int64_t target, std::int64_t index) const;
  // The sum of the sizes of what gradient() adds up. Rounding a logit moves its probability by a share that grows with
  // the logit, so that term counts so many times.
  double terms(std::int64_t target, std::int64_t index) const;

 private:
  double probability(std::int64_t index) const;

  std::vector<double> scores_;
  CrossEntropyOptions options_;
  double lse_ = 0;
  double mean_ = 0;
};

// What lets the reference work out only a few tokens' logits, although the rows of x differ and are uncorrelated.
// Shuffle s moves column c to c ^ s. Each row of x is a shuffle of one of the first, and each run of the weight's rows
// holds all the shuffles of its first. So a token's logit i is logit i ^ s of the token that it copies.
struct Symmetry {
  std::int64_t tokens = 1;    // that are drawn
  std::int64_t shuffles = 1;  // a power of two that divides the classes and the widths

  std::int64_t shuffle_of(std::int64_t token) const { return token / tokens % shuffles; }
};

class LossReference {
 public:
  using Factors = std::pair<const GuardedTensor*, const GuardedTensor*>;  // x and weight

  // Of logits that are an input, which it reads as it needs them.
  LossReference(const GuardedTensor& target, const GuardedTensor& dlosses, const CrossEntropyOptions& options);
  // Of a head, for which it works out the drawn tokens' logits.
  void project(std::span<const Factors> terms, const GuardedTensor* bias, const Symmetry& symmetry);

  void fill_losses(Expected& expected, const GuardedTensor* logits) const;
  void fill_dlogits(Expected& expected, const GuardedTensor& logits) const;
  void fill_dx(Expected& expected, const GuardedTensor& weight) const;
  void fill_dweight(Expected& expected, const GuardedTensor& x) const;
  void fill_dbias(Expected& expected) const;

 private:
  ExactSoftmax softmax_of(const GuardedTensor& logits, std::int64_t token) const;
  const ExactSoftmax& projected(std::size_t token) const { return projected_[token % projected_.size()]; }
  // Where projected(token) has that token's class.
  std::int64_t place_of(std::size_t token, std::int64_t index) const {
    return index ^ symmetry_.shuffle_of(static_cast<std::int64_t>(token));
  }
  bool counts(std::size_t token) const { return targets_[token] != options_.ignore_index; }
  std::int64_t target(std::size_t token) const { return static_cast<std::int64_t>(targets_[token]); }
  // Adds the gradient of one logit, times `along`, to the sum. Returns the square of that term's size.
  double add_term(std::span<double> sum, std::size_t token, std::int64_t index, std::span<const double> along) const;

  CrossEntropyOptions options_;
  std::vector<double> targets_;
  std::vector<double> dlosses_;
  Symmetry symmetry_;
  std::vector<ExactSoftmax> projected_;
};

}  // namespace ridgeline::workloads
