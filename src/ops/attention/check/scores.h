#pragma once

#include <functional>

#include "harness/workloads/guarded_tensor.h"
#include "ops/attention/check/score_spec.h"
#include "ridgeline/attention.h"

namespace ridgeline::workloads {

struct Query {
  std::int64_t sequence;
  std::int64_t head;
  std::int64_t position;
  std::int64_t own_key;
};

struct Score {
  double logit;
  double slope;  // of the logit, against the scaled score
  double kept;   // what dropout multiplies the weight by
};

// How many keys a query sees on each side of its own.
struct Reach {
  std::optional<std::int64_t> left;
  std::optional<std::int64_t> right;

  // Of an AttentionSpec or a DecodeSpec.
  static Reach of(const auto& spec) {
    return {spec.window ? *spec.window - 1 : spec.score.window_left, spec.causal ? 0 : spec.score.window_right};
  }

  std::int64_t first_key(std::int64_t own_key) const { return left && *left < own_key ? own_key - *left : 0; }
  // The area of the band, so that a causal mask is half of a square.
  double pairs(std::int64_t queries, std::int64_t keys) const;
};

// The inputs of a ScoreSpec, and what they do to each score in fp64.
class Scores {
 public:
  using AddInput = std::function<GuardedTensor&(TensorSpec, const Normal&)>;

  Scores() = default;
  // `extents` are the sequences, heads, queries and keys.
  Scores(const ScoreSpec& spec, const Reach& reach, const Dims& extents, const AddInput& add_input);

  void finish_inputs();
  ScoreOptions options() const;
  const GuardedTensor* mask() const { return mask_; }

  bool sees(const Query& query, std::int64_t key) const;
  Score score(const Query& query, std::int64_t key, double scaled) const;

 private:
  double mask_at(const Query& query, std::int64_t key) const;
  double kept(const Query& query, std::int64_t key) const;

  ScoreSpec spec_;
  Reach reach_;
  Dims extents_;
  Dims mask_shape_;  // in four dimensions
  GuardedTensor* mask_ = nullptr;
  const GuardedTensor* slopes_ = nullptr;
  const GuardedTensor* seed_ = nullptr;
};

}  // namespace ridgeline::workloads
