// What a step of generation does between its projections and its attention.
#pragma once

#include <optional>

#include "ridgeline/attention_decode.h"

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
struct NewToken {
  std::optional<NewHeads> q;
  NewHeads k;
  NewHeads v;
  TensorView count;
  int first;
};

void append(const Context& context, const NewToken& token);

// Writes only q and k, each to its `out`'s first row, in one launch. The caller answers for their memory. Returns
// false, with nothing queued, if they are not as NewHeads says, or the context names a back end or traces its kernels.
bool try_turning(const Context& context, const NewHeads& q, const NewHeads& k);

// As append() and then attention_decode(), but q's own `out` may be left unwritten. The previous kernel must write
// nothing that it reads but the three x.
void append_and_attend(const Context& context, const TensorView& out, const NewToken& token, const TensorView& lengths,
                       const AttentionDecodeOptions& options);

}  // namespace ridgeline::ops::attention::decode
