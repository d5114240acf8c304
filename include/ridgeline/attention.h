// Fused attention, in memory that is linear in the lengths.
//
// Consecutive heads share a KV head, so kv_heads must divide heads. dim and v_dim are each from 1 to 256. Any strides
// will do, but an output may overlap neither itself nor another tensor.
#pragma once

#include <cstdint>
#include <optional>

#include "ridgeline/context.h"
#include "ridgeline/tensor.h"

namespace ridgeline {

// What happens to a score besides its scale, in this order. A query's own key is the one that it lines up with, when
// the last query lines up with the last key.
struct ScoreOptions {
  // How many keys a query sees before its own, and after it. `causal` makes the second zero.
  std::optional<std::int64_t> window_left = {};
  std::optional<std::int64_t> window_right = {};
  std::optional<float> softcap = {};  // a scaled score s becomes softcap * tanh(s / softcap)
  // [heads] or [sequences, heads] in fp32. A score loses its slope times the key's distance from the query's own.
  std::optional<TensorView> alibi_slopes = {};
  // It broadcasts to [batch, heads, queries, keys]. In uint8, zero hides a key. In fp16, bf16 or fp32 it is added to
  // the score in fp32, and a finite value below -2^126 counts as that. Packed sequences and decoding take none.
  std::optional<TensorView> mask = {};
  // The share of the weights that are dropped after the softmax, in steps of 2^-16. The others grow to make up for it.
  // Decoding takes none.
  float dropout = 0;
  // [2] in int32, on the device. With the sequence, head, query and key, it alone decides whether a weight is dropped.
  std::optional<TensorView> dropout_seed = {};
};

struct AttentionOptions {
  // A query sees no later key. The last query lines up with the last key, whatever the two lengths.
  bool causal = false;
  std::optional<float> scale = {};          // of the scores; 1 / sqrt(dim) by default
  std::optional<std::int64_t> window = {};  // with causal: how many keys a query sees, counting its own
  // [heads], in fp16, bf16 or fp32: a further score for each query, unscaled, whose value is zero.
  std::optional<TensorView> sinks = {};
  // An output, [batch, heads, queries] in fp32: the log of the softmax's denominator, which includes the sink.
  std::optional<TensorView> lse = {};
  // For fp8 inputs, which are multiplied by these: fp32, with one element or one for each of the input's heads.
  std::optional<TensorView> scale_q = {};
  std::optional<TensorView> scale_k = {};
  std::optional<TensorView> scale_v = {};
  ScoreOptions score = {};
  // For attention_packed: [sequences, pages_per_sequence] in int32, which makes k and v paged caches.
  std::optional<TensorView> pages = {};
};

// out = softmax(scale * q @ k') @ v. A query that sees no key gives zeros.
//
// q is [batch, heads, queries, dim] and k is [batch, kv_heads, keys, dim]. out and v are the same, but for their v_dim.
// out is fp16 or bf16. The inputs all have its dtype, or k and v have one fp8 dtype, and q has either of the two.
void attention(const Context& context, const TensorView& out, const TensorView& q, const TensorView& k,
               const TensorView& v, const AttentionOptions& options = {});

// The same for sequences of different lengths, laid end to end. q and out are [queries, heads, dim], k and v are
// [keys, kv_heads, dim], and lse is [heads, queries]. The offsets are int32 [sequences + 1], on the context's device:
// sequence i has the rows from offsets[i] up to offsets[i + 1]. Rows of no sequence give zeros.
//
// Offsets that decrease or lie outside their tensor throw InvalidArgument on the CPU. A card cannot throw without
// synchronising, so there they fill the results with NaN.
//
// With `pages`, k and v are [page_count, kv_heads, page_size, dim], and k_offsets only count each sequence's keys. Key
// i of sequence s is row i % page_size of the page pages[s, i / page_size]. A sequence's results are NaN if its keys
// pass its row of the table, or a query sees a page that does not exist. Rows past its last key, and pages that none of
// its queries sees, may hold anything.
void attention_packed(const Context& context, const TensorView& out, const TensorView& q, const TensorView& k,
                      const TensorView& v, const TensorView& q_offsets, const TensorView& k_offsets,
                      const AttentionOptions& options = {});

// Outputs, each with the shape and dtype of the tensor whose gradient it is.
struct AttentionGradients {
  TensorView dq;
  TensorView dk;
  TensorView dv;
  std::optional<TensorView> dsinks = {};
  // For a mask that is added, and that has its own element for each query and key. Its strides may still be zero.
  std::optional<TensorView> dmask = {};
};

struct AttentionBackwardOptions {
  // These four and `score` must be the forward pass's.
  bool causal = false;
  std::optional<float> scale = {};
  std::optional<std::int64_t> window = {};
  std::optional<TensorView> sinks = {};
  std::optional<TensorView> dlse = {};  // the gradient of lse
  // Makes dq bitwise repeatable, at some cost. The other gradients always are.
  bool deterministic = false;
  ScoreOptions score = {};
};

// The gradients of attention in fp16 or bf16, from dout and the forward pass's inputs and outputs.
void attention_backward(const Context& context, const AttentionGradients& gradients, const TensorView& dout,
                        const TensorView& out, const TensorView& lse, const TensorView& q, const TensorView& k,
                        const TensorView& v, const AttentionBackwardOptions& options = {});

void attention_packed_backward(const Context& context, const AttentionGradients& gradients, const TensorView& dout,
                               const TensorView& out, const TensorView& lse, const TensorView& q, const TensorView& k,
                               const TensorView& v, const TensorView& q_offsets, const TensorView& k_offsets,
                               const AttentionBackwardOptions& options = {});

}  // namespace ridgeline
