// A token's largest logits and their softmax, which a step's lanes find together. Ties go to the lower expert.
#pragma once

#include <climits>

#include "ops/moe/problem.h"

namespace ridgeline::ops::moe {

// Orders logits as integers, with NaN on top and both zeros alike.
RIDGELINE_HOST_DEVICE int key_of(float logit) {
  const int bits = __builtin_bit_cast(int, logit);
  if (std::isnan(logit)) return INT_MAX;
  return bits < 0 ? -(bits & INT_MAX) : bits;
}
RIDGELINE_HOST_DEVICE float logit_of(int key) { return __builtin_bit_cast(float, key < 0 ? -key | INT_MIN : key); }

struct Choice {
  int expert;
  float power;  // its weight, once divided by the sum of all that are chosen
};

// Gives the experts one by one, from the largest logit down.
template <class Lanes, class Logit>
class Ranking {
 public:
  RIDGELINE_HOST_DEVICE Ranking(int experts, Lanes lanes, Logit logit)
      : experts_(experts), lanes_(lanes), logit_(logit) {
    for (int i = 0; i < kHeld; ++i) held_[i] = key_at(lanes.index + (i * Lanes::kCount));
  }

  RIDGELINE_HOST_DEVICE Choice next() {
    Pick best;
    const auto consider = [&](const Pick& pick) {
      if (last_.beats(pick) && pick.key > best.key) best = pick;
    };
    for (int i = 0; i < kHeld; ++i) consider({held_[i], lanes_.index + (i * Lanes::kCount)});

#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif

    for (int expert = lanes_.index + (kHeld * Lanes::kCount); expert < experts_; expert += Lanes::kCount)
      consider({key_at(expert), expert});
    const int key = lanes_.max(best.key);
    if (last_.expert < 0) peak_ = logit_of(key);
    last_ = {key, -lanes_.max(best.key == key ? -best.expert : INT_MIN)};
    const float power = expf(logit_of(key) - peak_);
    total_ += power;
    return {last_.expert, power};
  }

  RIDGELINE_HOST_DEVICE float total() const { return total_; }

 private:
  static constexpr int kHeld = 4;  // a lane's first keys, which it reads only once

  struct Pick {
    int key = INT_MIN;
    int expert = INT_MAX;

    RIDGELINE_HOST_DEVICE bool beats(const Pick& other) const {
      return key > other.key || (key == other.key && expert < other.expert);
    }
  };

  RIDGELINE_HOST_DEVICE int key_at(int expert) const { return expert < experts_ ? key_of(logit_(expert)) : INT_MIN; }

  int experts_;
  Lanes lanes_;
  Logit logit_;
  int held_[kHeld];
  Pick last_{INT_MAX, -1};
  float peak_ = 0;
  float total_ = 0;
};

constexpr int kMostBf16Ranked = 0xFFFF;

// The same for logits that are bf16, in a fifth of the time, since one word holds a key and its expert. Memory idles
// while a step of generation ranks them.
template <class Lanes, class Logit>
class Bf16Ranking {
 public:
  RIDGELINE_HOST_DEVICE Bf16Ranking(int experts, Lanes lanes, Logit logit)
      : experts_(experts), lanes_(lanes), logit_(logit) {
    for (int i = 0; i < kHeld; ++i) held_[i] = word_at(lanes.index + (i * Lanes::kCount));
  }

  RIDGELINE_HOST_DEVICE Choice next() {
    int best = INT_MIN;
    const auto consider = [&](int word) { best = word < last_ && word > best ? word : best; };
    for (const int word : held_) consider(word);
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int expert = lanes_.index + (kHeld * Lanes::kCount); expert < experts_; expert += Lanes::kCount)
      consider(word_at(expert));
    const bool is_first = last_ == INT_MAX;
    last_ = lanes_.max(best);
    const float logit = logit_of(last_ & ~kLow);
    peak_ = is_first ? logit : peak_;
    const float power = expf(logit - peak_);
    total_ += power;
    return {kLow - 1 - (last_ & kLow), power};
  }

  RIDGELINE_HOST_DEVICE float total() const { return total_; }

 private:
  static constexpr int kHeld = 4;
  static constexpr int kLow = 0xFFFF;

  RIDGELINE_HOST_DEVICE int word_at(int expert) const {
    return expert < experts_ ? (key_of(logit_(expert)) & ~kLow) | (kLow - 1 - expert) : INT_MIN;
  }

  int experts_;
  Lanes lanes_;
  Logit logit_;
  int held_[kHeld];
  int last_ = INT_MAX;
  float peak_ = 0;
  float total_ = 0;
};

}  // namespace ridgeline::ops::moe
