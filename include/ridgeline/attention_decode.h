#pragma once

#include <cstdint>
#include <optional>

#include "ridgeline/attention.h"
#include "ridgeline/context.h"
#include "ridgeline/tensor.h"

namespace ridgeline {

struct AttentionDecodeOptions {
  // [batch, pages_per_sequence] in int32, which makes the caches paged: key i of sequence b is row i % page_size of the
  // page pages[b, i / page_size]. Sequences may share pages.
  std::optional<TensorView> pages = {};
  std::optional<float> scale = {};          // of the scores; 1 / sqrt(dim) by default
  std::optional<std::int64_t> window = {};  // how many keys a query sees, counting its own
  // [heads], in fp16, bf16 or fp32: a further score for each query, unscaled, whose value is zero.
  std::optional<TensorView> sinks = {};
  // An output, [batch, heads, queries] in fp32: the log of the softmax's denominator, which includes the sink.
  std::optional<TensorView> lse = {};
  // [batch] in int32, for a cache with padding on the left: the place of each sequence's first key.
  std::optional<TensorView> starts = {};
  bool causal = true;  // if not, each query sees the later tokens too
  // For an e4m3 cache, which is multiplied by these: fp32, with one element or one for each KV head.
  std::optional<TensorView> scale_k = {};
  std::optional<TensorView> scale_v = {};
  ScoreOptions score = {};
};

// Attention of each sequence's newest tokens to its cached keys and values, which already include theirs.
//
// q and out are [batch, heads, queries, dim]. The caches are [batch, kv_heads, capacity, dim], or with `pages`
// [pages, kv_heads, page_size, dim], and then the capacity is pages_per_sequence * page_size. out and v_cache may have
// another dim than q. q and out are both fp16 or both bf16, and the caches are both that or both e4m3. Heads, dims and
// strides are as in attention(), but dim may be up to 576 and v's up to 512. That is for latent attention, and is fast
// only if v_cache is a view of the first columns of k_cache.
//
// lengths is [batch] in int32: each sequence's keys, the last of which is the last query's own. A query that sees no
// key gives zeros. Keys, values and page ids that none of a sequence's queries sees may hold anything.
//
// Only the device reads lengths, starts and pages, so a captured graph follows their changes, and their faults cannot
// throw. A sequence's out and lse are all NaN if its keys do not lie in the cache or it needs a page that does not
// exist.
void attention_decode(const Context& context, const TensorView& out, const TensorView& q, const TensorView& k_cache,
                      const TensorView& v_cache, const TensorView& lengths, const AttentionDecodeOptions& options = {});

}  // namespace ridgeline
