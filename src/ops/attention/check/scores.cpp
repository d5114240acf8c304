#include "ops/attention/check/scores.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/attention/check/masks.h"
#include "ops/attention/dropout.h"

namespace ridgeline::workloads {

double Reach::pairs(std::int64_t queries, std::int64_t keys) const {
  const auto width = static_cast<double>(keys);
  const auto height = static_cast<double>(queries);
  const auto integral = [&](double end) {
    const double ramp = std::clamp(end, 0.0, width);
    return ramp * (end - (ramp / 2));
  };
  const auto area_before = [&](double shift) { return integral(width + shift) - integral(width - height + shift); };
  const auto side = [&](std::optional<std::int64_t> limit) {
    return static_cast<double>(std::min(limit.value_or(keys + queries), keys + queries));
  };
  return area_before(side(right)) - area_before(-side(left) - 1);
}

Scores::Scores(const ScoreSpec& spec, const Reach& reach, const Dims& extents, const AddInput& add_input)
    : spec_(spec), reach_(reach), extents_(extents) {
  // With gaps between their elements, which a kernel must step over.
  if (spec.alibi) {
    const Dims shape = spec.slopes_each_sequence ? Dims{extents[0], extents[1]} : Dims{extents[1]};
    slopes_ = &add_input({"alibi_slopes", DType::fp32, shape, {.step = 2, .padding = 1}},
                         {.mean = *spec.alibi, .deviation = *spec.alibi / 2});
  }
  if (spec.dropout != 0) seed_ = &add_input({"dropout_seed", DType::int32, {2}, {.step = 3}}, {.deviation = 1e9});
  if (spec.mask) {
    mask_ = &add_input(mask_tensor(*spec.mask, extents), {});
    mask_shape_ = in_four_dimensions(mask_->shape());
  }
}

void Scores::finish_inputs() {
  if (mask_ != nullptr) draw_mask(*mask_, *spec_.mask, extents_);
}

ScoreOptions Scores::options() const {
  return {.window_left = spec_.window_left,
          .window_right = spec_.window_right,
          .softcap = spec_.softcap,
          .alibi_slopes = view_if_present(slopes_),
          .mask = view_if_present(mask_),
          .dropout = spec_.dropout,
          .dropout_seed = view_if_present(seed_)};
}

double Scores::mask_at(const Query& query, std::int64_t key) const {
  const Dims& shape = mask_shape_;
  const std::int64_t matrix = (query.sequence % shape[0] * shape[1]) + (query.head % shape[1]);
  return mask_->value_at((matrix * shape[2]) + (query.position % shape[2]), key % shape[3]);
}

bool Scores::sees(const Query& query, std::int64_t key) const {
  if (reach_.left && query.own_key - key > *reach_.left) return false;
  if (reach_.right && key - query.own_key > *reach_.right) return false;
  return mask_ == nullptr ||
         mask_at(query, key) != (spec_.mask->added() ? -std::numeric_limits<double>::infinity() : 0);
}

// Which weights are dropped is the library's choice, so this alone is its code. dropout_test.cpp tests the choice.
double Scores::kept(const Query& query, std::int64_t key) const {
  if (seed_ == nullptr) return 1;
  const auto dropout =
      ops::attention::Dropout::of(spec_.dropout, seed_->host_data<std::int32_t>(), seed_->strides()[0]);
  const auto stream = dropout.stream(static_cast<unsigned>(query.sequence), static_cast<unsigned>(query.head));
  return stream.keeps(static_cast<unsigned>(query.position), static_cast<unsigned>(key)) ? dropout.scale : 0;
}

Score Scores::score(const Query& query, std::int64_t key, double scaled) const {
  Score score{.logit = scaled, .slope = 1, .kept = kept(query, key)};
  if (spec_.softcap) {
    const double share = std::tanh(scaled / *spec_.softcap);
    score.logit = *spec_.softcap * share;
    score.slope = 1 - (share * share);
  }
  if (slopes_ != nullptr) {
    const double slope = slopes_->value_at(spec_.slopes_each_sequence ? query.sequence : 0, query.head);
    score.logit -= slope * static_cast<double>(std::abs(key - query.own_key));
  }
  // In fp32, as in torch, so that a huge penalty absorbs the score.
  if (mask_ != nullptr && spec_.mask->added())
    score.logit = static_cast<float>(score.logit + std::max(mask_at(query, key), -0x1p126));
  return score;
}

}  // namespace ridgeline::workloads
