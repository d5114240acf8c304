// The part of the Score policy that most calls do without: the soft cap, ALiBi, the mask tensor and dropout. The tiled
// kernels have all of it only in their general instances, and tiled/modifiers.cuh applies it to a whole fragment.
#pragma once

#include <cmath>
#include <cstdlib>

#include "ops/attention/dropout.h"
#include "ops/attention/heads.h"
#include "ops/attention/score.h"
#include "ops/attention/sequences.h"
#include "ops/attention/softcap.h"

namespace ridgeline::ops::attention {

// What an instance of a tiled kernel does to a score besides the scale and the window: nothing, a soft cap, or
// anything.
enum class Scoring : std::uint8_t { plain, capped, general };

// In a kernel's name.
inline const char* prefix_of(Scoring scoring) {
  return scoring == Scoring::plain ? "" : scoring == Scoring::capped ? "capped_" : "general_";
}

// What an element of the mask adds to a score. A dtype's lowest value would overflow in units of log 2.
template <class Element>
RIDGELINE_HOST_DEVICE float bias_of(Element element) {
  constexpr float kLowest = -0x1p126F;
  if constexpr (sizeof(Element) == 1) {
    return element == 0 ? -INFINITY : 0;
  } else {
    const auto bias = static_cast<float>(element);
    return bias < kLowest && bias != -INFINITY ? kLowest : bias;
  }
}

struct Modifiers {
  SoftCap softcap = {};
  Heads slopes = {};
  Heads mask = {};  // a row for each query, and a column for each key
  Dropout dropout = {};
  bool mask_has_pairs = false;  // which are aligned in every row

  RIDGELINE_HOST_DEVICE bool has_slopes() const { return slopes.data != nullptr; }
  RIDGELINE_HOST_DEVICE bool has_mask() const { return mask.data != nullptr; }
  RIDGELINE_HOST_DEVICE bool adds_mask() const { return has_mask() && mask.dtype != DType::uint8; }
  // Whether a logit that is not hidden is anything but a scaled dot.
  RIDGELINE_HOST_DEVICE bool change_logits() const { return softcap.present() || has_slopes() || adds_mask(); }
  RIDGELINE_HOST_DEVICE bool any() const { return change_logits() || has_mask() || dropout.drops(); }

  RIDGELINE_HOST_DEVICE float slope_of(int sequence, int head) const {
    return has_slopes() ? static_cast<const float*>(slopes.data)[slopes.offset(sequence, head, 0)] : 0;
  }

  // Calls use(the mask's first element), in its own type.
  template <class Use>
  RIDGELINE_HOST_DEVICE void with_mask(Use use) const {
    if (mask.dtype == DType::uint8) return use(static_cast<const std::uint8_t*>(mask.data));
    if (mask.dtype == DType::bf16) return use(static_cast<const __nv_bfloat16*>(mask.data));
    if (mask.dtype == DType::fp16) return use(static_cast<const __half*>(mask.data));
    use(static_cast<const float*>(mask.data));
  }
};

// The whole policy for one head of one sequence, a score at a time.
class HeadScore {
 public:
  struct Logit {
    float value;
    float slope;  // over the scaled dot
  };

  RIDGELINE_HOST_DEVICE HeadScore(Score score, const Modifiers& modifiers, const Sequence& sequence, int head)
      : modifiers_(modifiers),
        score_(score),
        alibi_(modifiers.slope_of(sequence.index, head)),
        own_key_(sequence.own_key()),
        mask_start_(modifiers.mask.offset(sequence.index, head, 0)),
        dropout_(modifiers.dropout.drops() ? modifiers.dropout.stream(sequence.index, head) : DropoutStream{}) {}

  RIDGELINE_HOST_DEVICE Logit logit(float dot, int query, int key) const {
    Logit logit{score_.logit(dot), 1};
    if (const SoftCap& cap = modifiers_.softcap; cap.present()) {
      logit.value = cap.of(logit.value);
      logit.slope = cap.slope(logit.value);
    }
    if (modifiers_.has_slopes()) logit.value -= alibi_ * static_cast<float>(std::abs(query + own_key_ - key));
    if (!modifiers_.has_mask()) return logit;
    modifiers_.with_mask([&](const auto* mask) {
      const std::int64_t at =
          mask_start_ + (query * modifiers_.mask.row_stride) + (key * modifiers_.mask.column_stride);
      logit.value = masked(logit.value, mask[at]);
    });
    return logit;
  }

  // What dropout multiplies the weight by.
  RIDGELINE_HOST_DEVICE float kept(int query, int key) const {
    return !modifiers_.dropout.drops() || dropout_.keeps(query, key) ? modifiers_.dropout.scale : 0;
  }

  // A boolean mask also hides a score that is NaN.
  template <class Element>
  RIDGELINE_HOST_DEVICE static float masked(float logit, Element element) {
    if constexpr (sizeof(Element) == 1) return element == 0 ? -INFINITY : logit;
    return logit + bias_of(element);
  }

 private:
  const Modifiers& modifiers_;
  Score score_;
  float alibi_;
  int own_key_;
  std::int64_t mask_start_;
  DropoutStream dropout_;
};

}  // namespace ridgeline::ops::attention
