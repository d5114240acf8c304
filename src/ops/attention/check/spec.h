#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/workloads/case.h"
#include "harness/workloads/layout.h"
#include "ops/attention/check/score_spec.h"
#include "runtime/text.h"

namespace ridgeline::workloads {

enum class AttentionPass : std::uint8_t { forward, backward, train };

// It scores `gap` above the others in every row, whose values then share a mean, so that a lost tail shows.
struct DominantKey {
  std::int64_t index;
  float gap;
};

struct AttentionSpec {
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  std::int64_t kv_heads = heads;
  std::int64_t queries = 0;
  std::int64_t keys = queries;
  std::int64_t dim = 64;
  std::int64_t v_dim = dim;
  DType dtype = DType::fp16;
  std::optional<DType> kv_dtype = {};  // an fp8 one, under a 16-bit q
  // If there are any, the sequences are packed, and `queries` and `keys` count the rows of all.
  std::vector<int> q_offsets = {};
  std::vector<int> k_offsets = q_offsets;
  std::int64_t page_size = 0;     // unless zero, packed keys lie in shuffled pages
  std::int64_t shared_pages = 0;  // with which every sequence starts
  bool causal = false;
  std::optional<std::int64_t> window = {};
  std::optional<float> scale = {};
  std::optional<DType> sinks = {};
  ScoreSpec score = {};
  // An output, or in a backward pass its gradient. Every row must see a key or a sink, since checks want finite values.
  bool lse = false;
  bool heads_inside = false;             // stored [batch, length, heads, dim]
  std::int64_t spare_heads = 2;          // then between the tokens, as in a fused QKV
  Layout layout = {};                    // otherwise
  std::optional<Layout> kv_layout = {};  // in place of both, for k and v
  double deviation = 1;                  // of q and k
  DType fp8_out = DType::fp16;
  bool scale_each_head = false;  // in fp8
  AttentionPass pass = AttentionPass::forward;
  bool deterministic = false;
  std::optional<DominantKey> dominant = {};  // for one head of 64 dimensions, stored plainly

  bool packed() const { return !q_offsets.empty(); }
  bool paged() const { return page_size > 0; }
  std::int64_t sequences() const { return packed() ? std::ssize(q_offsets) - 1 : batch; }
};

std::string text_of(const AttentionSpec& spec);

// The same, for packed sequences of these lengths.
AttentionSpec with_lengths(AttentionSpec spec, const std::vector<int>& queries, const std::vector<int>& keys);

constexpr std::int64_t kBenchmarkPageSize = 16;

// For a shape BxHxSxD.
const char* why_not_attention(const Case& which);

// Those that attention and decoding share.
std::string text_of_options(const auto& spec) {
  std::string text;
  if (spec.v_dim != spec.dim) text += concat(", v_dim ", spec.v_dim);
  if (spec.kv_dtype) text += concat(", k and v ", *spec.kv_dtype);
  if (spec.scale_each_head) text += ", a scale for each head";
  if (spec.page_size > 0) text += concat(", pages of ", spec.page_size);
  if (spec.shared_pages > 0) text += concat(", ", spec.shared_pages, " shared");
  if (spec.window) text += concat(", window ", *spec.window);
  if (spec.scale) text += concat(", scale ", *spec.scale);
  if (spec.sinks) text += concat(", sinks ", *spec.sinks);
  text += text_of(spec.score);
  if (spec.lse) text += ", lse";
  if (spec.heads_inside) text += ", heads inside";
  if (spec.kv_layout) text += concat(", k and v ", *spec.kv_layout);
  return spec.layout == Layout{} ? text : concat(text, ", ", spec.layout);
}

}  // namespace ridgeline::workloads
