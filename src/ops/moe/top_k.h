// A token's largest logits and their softmax, which a step's lanes find together. Ties go to the lower expert.
#pragma once

#include <climits>

#include "ops/moe/problem.h"

namespace ridgeline::ops::moe {

class TopK {
 public:
  struct Choice {
    int expert;
    float weight;
  };

  template <class Lanes, class Logit>
  RIDGELINE_HOST_DEVICE TopK(int experts, int top_k, Lanes lanes, Logit logit) {
    const auto key_at = [&](int expert) { return expert < experts ? key_of(logit(expert)) : INT_MIN; };
    constexpr int kHeld = 4;  // a lane's first keys, which it reads only once
    int held[kHeld];
    for (int i = 0; i < kHeld; ++i) held[i] = key_at(lanes.index + (i * Lanes::kCount));

    Pick last{INT_MAX, -1};
    float peak = 0;
    for (int i = 0; i < kMaxTopK; ++i) {
      experts_[i] = INT_MAX;
      powers_[i] = 0;
      if (i >= top_k) continue;
      Pick best;
      const auto consider = [&](const Pick& pick) {
        if (last.beats(pick) && pick.key > best.key) best = pick;
      };
      for (int j = 0; j < kHeld; ++j) consider({held[j], lanes.index + (j * Lanes::kCount)});
      for (int expert = lanes.index + (kHeld * Lanes::kCount); expert < experts; expert += Lanes::kCount)
        consider({key_at(expert), expert});
      const int key = lanes.max(best.key);
      last = {key, -lanes.max(best.key == key ? -best.expert : INT_MIN)};
      if (i == 0) peak = logit_of(key);
      experts_[i] = last.expert;
      powers_[i] = expf(logit_of(key) - peak);
      total_ += powers_[i];
    }
  }

  RIDGELINE_HOST_DEVICE Choice by_logit(int place) const {
    return find([&](int i) { return i == place; });
  }

  RIDGELINE_HOST_DEVICE Choice ascending(int place) const {
    return find([&](int i) {
      int before = 0;
      for (const int other : experts_) before += other < experts_[i] ? 1 : 0;
      return before == place;
    });
  }

 private:
  struct Pick {
    int key = INT_MIN;
    int expert = INT_MAX;

    RIDGELINE_HOST_DEVICE bool beats(const Pick& other) const {
      return key > other.key || (key == other.key && expert < other.expert);
    }
  };

  // Orders logits as integers, with NaN on top and both zeros alike.
  RIDGELINE_HOST_DEVICE static int key_of(float logit) {
    const int bits = __builtin_bit_cast(int, logit);
    if (std::isnan(logit)) return INT_MAX;
    return bits < 0 ? -(bits & INT_MAX) : bits;
  }
  RIDGELINE_HOST_DEVICE static float logit_of(int key) {
    return __builtin_bit_cast(float, key < 0 ? -key | INT_MIN : key);
  }

  // By selecting, since registers take no run-time index.
  template <class Wanted>
  RIDGELINE_HOST_DEVICE Choice find(Wanted wanted) const {
    Choice choice{};
    for (int i = 0; i < kMaxTopK; ++i) choice = wanted(i) ? Choice{experts_[i], powers_[i]} : choice;
    return {choice.expert, choice.weight / total_};
  }

  int experts_[kMaxTopK];
  float powers_[kMaxTopK];
  float total_ = 0;
};

}  // namespace ridgeline::ops::moe
