// What a step of generation does between its projections and its attention, in one launch.
#pragma once

#include <optional>

#include "ridgeline/context.h"
#include "ridgeline/tensor.h"

namespace ridgeline::ops::attention::decode {

// The heads of q, k or v for each sequence's new token. They pass through rms_norm if there is a weight, and then
// through rope if there are tables. All tensors have one 16-bit dtype and dense rows.
struct NewHeads {
  TensorView out;  // [batch, heads, capacity, dim]; q's has a capacity of one
  TensorView x;    // [batch, heads, dim]
  std::optional<TensorView> weight = {};
  float eps = 0;
  float weight_offset = 0;
  std::optional<TensorView> cos = {};  // [batch, heads, angles]
  std::optional<TensorView> sin = {};
  bool interleaved = false;
  std::int64_t rotary_dim = 0;
};

// k and v go to the row `count - first` of their caches, if they have such a row. `count` is an int64 on the device,
// seen as its low half.
void append(const Context& context, const std::optional<NewHeads>& q, const NewHeads& k, const NewHeads& v,
            const TensorView& count, int first);

}  // namespace ridgeline::ops::attention::decode
