// One token's loss and gradient, for every back end.
//
// A `Row` brings the token's logits to a formula, a few neighbours at a time. summarise(formula) merges what the
// formula gives for each such piece, and write(formula) stores what it leaves in each. Of the threads that share a row,
// one leads().
#pragma once

#include <array>
#include <cmath>

#include "kernel/statistics.h"
#include "ops/cross_entropy/problem.h"

namespace ridgeline::ops::cross_entropy {

template <std::size_t kWidth>
using Piece = std::array<float, kWidth>;

struct Summary {
  gpu::ExpSum powers;
  gpu::Sums<1> distances;  // of the scores from the target's, which unlike their sum survive a large mean

  RIDGELINE_HOST_DEVICE static Summary none() { return {gpu::ExpSum::none(), {}}; }

  RIDGELINE_HOST_DEVICE Summary merged_with(Summary other) const {
    return {powers.merged_with(other.powers), distances.merged_with(other.distances)};
  }

  __device__ inline Summary over_lanes(int lanes) const;
};

struct Cap {
  float limit;  // zero for none
  float inverse = limit == 0 ? 0 : 1 / limit;

  template <std::size_t kWidth>
  RIDGELINE_HOST_DEVICE Piece<kWidth> scores_of(Piece<kWidth> logits) const {
    if (limit == 0) return logits;
    for (float& value : logits) value = limit * tanhf(value * inverse);
    return logits;
  }

  RIDGELINE_HOST_DEVICE float slope_at(float score) const {
    return (limit - score) * inverse * (1 + (score * inverse));
  }
};

struct SummaryFormula {
  Cap cap;
  bool smooths;
  float origin;  // of the distances

  template <std::size_t kWidth>
  RIDGELINE_HOST_DEVICE void add(Summary& summary, const Piece<kWidth>& logits) const {
    const Piece<kWidth> scores = cap.scores_of(logits);
    float peak = summary.powers.peak;
    for (const float score : scores) peak = fmaxf(peak, score);
    float sum = 0;
    for (const float score : scores) sum += gpu::quick_exp(score - peak);
    summary.powers = {peak, summary.powers.sum_below(peak) + sum};
    if (!smooths) return;
    for (const float score : scores) summary.distances.values[0] += score - origin;
  }
};

struct GradientFormula {
  bool reads = false;  // or else every element is `floor`
  float floor = 0;
  Cap cap = {0};
  float peak = 0;
  float of_power = 0;
  int target = 0;
  float at_target = 0;

  template <std::size_t kWidth>
  RIDGELINE_HOST_DEVICE void replace(Piece<kWidth>& values, int first_class) const {
    if (!reads) {
      for (float& value : values) value = floor;
      return;
    }
    const Piece<kWidth> scores = cap.scores_of(values);
    for (std::size_t i = 0; i < kWidth; ++i) values[i] = fmaf(of_power, gpu::quick_exp(scores[i] - peak), floor);
    if (const auto place = static_cast<unsigned>(target - first_class); place < kWidth) {
      for (std::size_t i = 0; i < kWidth; ++i) values[i] += i == place ? at_target : 0;
    }
    if (cap.limit == 0) return;
    for (std::size_t i = 0; i < kWidth; ++i) values[i] *= cap.slope_at(scores[i]);
  }
};

RIDGELINE_HOST_DEVICE void store_loss(const Problem& problem, std::int64_t token, float loss, gpu::ExpSum powers) {
  *problem.at<float>(problem.losses, token) = loss;
  if (problem.statistics.data == nullptr) return;
  auto* const statistics = problem.at<float>(problem.statistics, token);
  statistics[0] = powers.peak;
  statistics[problem.statistics.step] = powers.sum;
}

// The peak and the sum stay apart, since their log-sum-exp would round away the small beside a large peak.
template <class Row>
RIDGELINE_HOST_DEVICE gpu::ExpSum forward(const Problem& problem, std::int64_t token, int target, const Row& row) {
  const Cap cap{problem.softcap};
  const float score = cap.scores_of(Piece<1>{row.logit(target)})[0];
  const Summary summary =
      row.summarise(SummaryFormula{cap, problem.smoothing != 0, fabsf(score) <= FLT_MAX ? score : 0});
  if (row.leads()) {
    const float log_sum = logf(summary.powers.sum);
    const float lse = summary.powers.peak + log_sum;
    const float mean_distance = summary.distances.values[0] / static_cast<float>(problem.classes);
    store_loss(
        problem, token,
        (summary.powers.peak - score) + log_sum - (problem.smoothing * mean_distance) + (problem.z_loss * lse * lse),
        summary.powers);
  }
  return summary.powers;
}

RIDGELINE_HOST_DEVICE GradientFormula gradient_of(const Problem& problem, std::int64_t token, int target,
                                                  gpu::ExpSum powers) {
  const float dloss = *problem.at<float>(problem.dlosses, token);
  const float lse = powers.peak + logf(powers.sum);
  return {.reads = true,
          .floor = -dloss * problem.smoothing / static_cast<float>(problem.classes),
          .cap = {problem.softcap},
          .peak = powers.peak,
          .of_power = dloss * (1 + (2 * problem.z_loss * lse)) / powers.sum,
          .target = target,
          .at_target = -dloss * (1 - problem.smoothing)};
}

template <class Row>
RIDGELINE_HOST_DEVICE void run_token(const Problem& problem, std::int64_t token, const Row& row) {
  const int target = *problem.at<int>(problem.target, token);
  const bool counts = target != problem.ignore_index && target >= 0 && target < problem.classes;
  const float blank = target == problem.ignore_index ? 0 : NAN;
  gpu::ExpSum powers{};
  if (problem.losses.data == nullptr) {
    const auto* const statistics = problem.at<float>(problem.statistics, token);
    powers = {statistics[0], statistics[problem.statistics.step]};
  } else if (counts) {
    powers = forward(problem, token, target, row);
  } else if (row.leads()) {
    store_loss(problem, token, blank, powers);
  }
  if (problem.dlogits.data == nullptr) return;
  row.write(counts ? gradient_of(problem, token, target, powers) : GradientFormula{.floor = blank});
}

}  // namespace ridgeline::ops::cross_entropy
