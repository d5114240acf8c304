#include <algorithm>

#include "harness/workloads/drawn.h"
#include "runtime/elements.h"

namespace ridgeline::workloads {
namespace {

using enum DType;

// Returns the number of rows, of which the last may belong to no sequence.
std::int64_t draw_offsets(const Random& random, std::int64_t sequences, std::int64_t longest,
                          std::vector<int>& offsets) {
  offsets = {0};
  while (std::ssize(offsets) <= sequences)
    offsets.push_back(offsets.back() + static_cast<int>(random.one_in(5) ? 0 : random(1, longest)));
  return offsets.back() + random(0, 1);
}

std::int64_t draw_dim(const Random& random) {
  const std::int64_t largest = 256 >> random(0, 2);
  return random.one_in(5) ? random(1, largest) : 8 * random(1, largest / 8);
}

Layout draw_odd_layout(const Random& random) {
  return {.column_major = random.one_in(4),
          .step = random.one_in(6) ? random.pick(2, -1) : 1,
          .padding = random(0, 8),
          .misalignment = random(0, 8)};
}

// Half of the problems stay plain, since they have kernels of their own.
ScoreSpec draw_score(const Random& random, std::int64_t longest, bool has_window) {
  ScoreSpec score;
  if (!random.one_in(2)) return score;
  if (!has_window && random.one_in(3)) score.window_left = random(0, longest);
  if (!has_window && random.one_in(3)) score.window_right = random(0, longest >> random(0, 4));
  if (random.one_in(2)) score.softcap = random.pick(0.5F, 3.0F, 50.0F, 1e6F);
  // The steepest leaves the farthest key a weight that fp32 holds, since a result may consist of only that.
  const double steep = std::min(0.3, 20.0 / static_cast<double>(longest));
  if (random.one_in(3)) score.alibi = random.pick(0.01, steep, -0.02);
  score.slopes_each_sequence = random.one_in(2);
  return score;
}

MaskSpec draw_mask_spec(const Random& random, bool has_slopes) {
  MaskSpec mask{.dtype = random.pick(uint8, uint8, fp16, bf16, fp32),
                .spans = "",
                .hidden = static_cast<Hidden>(random(0, static_cast<int>(Hidden::everything))),
                .expanded = random.one_in(4),
                .frozen = random.one_in(4)};
  for (const char dimension : {'b', 'h', 'q', 'k'}) {
    if (!random.one_in(dimension == 'b' || dimension == 'h' ? 2 : 5)) mask.spans += dimension;
  }
  // A penalty that absorbs only some of a score leaves the result to the order of fp32 sums.
  if (mask.dtype != fp16)
    mask.penalty = random.pick(Penalty::infinite, Penalty::lowest, has_slopes ? Penalty::lowest : Penalty::billion);
  if (random.one_in(3)) mask.layout = draw_odd_layout(random);
  return mask;
}

// Of an AttentionSpec or a DecodeSpec.
void draw_storage(const Random& random, auto& spec) {
  if (random.one_in(4)) spec.v_dim = draw_dim(random);
  if (random.one_in(8)) spec.kv_layout = draw_odd_layout(random);
  if (spec.page_size > 0 && random.one_in(3)) spec.shared_pages = random(1, 3);
  spec.scale_each_head = (spec.kv_dtype || is_fp8(spec.dtype)) && random.one_in(2);
}

}  // namespace

AttentionSpec draw_attention(const Random& random, std::int64_t longest) {
  const bool backward = random.one_in(2);
  AttentionSpec spec{
      .kv_heads = random(1, 2),
      .queries = random(1, longest),
      .keys = random(1, longest),
      .dim = draw_dim(random),
      .dtype = backward || random.one_in(2) ? random.pick(fp16, bf16) : random.pick(fp16, bf16, e4m3, e5m2),
      .causal = !random.one_in(3),
      .pass = backward ? AttentionPass::backward : AttentionPass::forward,
      .deterministic = backward && random.one_in(2)};
  spec.heads = spec.kv_heads * random(1, 3);
  if (!backward && !is_fp8(spec.dtype) && random.one_in(4)) spec.kv_dtype = random.pick(e4m3, e5m2);
  if (spec.causal && random.one_in(2)) spec.window = random(1, longest);
  if (random.one_in(3)) spec.sinks = random.pick(bf16, fp32);
  spec.score = draw_score(random, longest, spec.window.has_value());
  if (random.one_in(6)) spec.score.dropout = random.pick(0.1F, 0.5F, 0.9F);
  spec.heads_inside = random.one_in(2);
  if (random.one_in(3)) {
    const std::int64_t sequences = random(1, 3);
    spec.queries = draw_offsets(random, sequences, longest, spec.q_offsets);
    spec.keys = draw_offsets(random, sequences, longest, spec.k_offsets);
    if (!backward && random.one_in(2)) spec.page_size = random.one_in(2) ? 1 << random(0, 8) : random(1, 40);
  } else {
    spec.batch = random(1, 2);
    if (random.one_in(3)) spec.score.mask = draw_mask_spec(random, spec.score.alibi.has_value());
  }
  draw_storage(random, spec);
  return spec;
}

DecodeSpec draw_decode(const Random& random, std::int64_t longest) {
  DecodeSpec spec{.batch = random(1, 5),
                  .kv_heads = random(1, 3),
                  .queries = random.one_in(2) ? 1 : random(2, 6),
                  .spare = random(0, 20),
                  .dim = draw_dim(random),
                  .dtype = random.one_in(2) ? DType::fp16 : DType::bf16,
                  .page_size = random.one_in(3) ? 0 : random(1, 40),
                  .causal = !random.one_in(4),
                  .heads_inside = random.one_in(2)};
  spec.heads = spec.kv_heads * random(1, 6);
  while (std::ssize(spec.lengths) < spec.batch) spec.lengths.push_back(random(0, random.one_in(3) ? 3 : longest));
  if (random.one_in(4)) spec.starts = {random(0, 50), random(0, 3)};
  if (random.one_in(3)) spec.kv_dtype = e4m3;
  if (spec.causal && random.one_in(3)) spec.window = random(1, longest);
  if (random.one_in(3)) spec.sinks = random.one_in(2) ? DType::bf16 : DType::fp32;
  spec.score = draw_score(random, longest, spec.window.has_value());
  spec.lse = spec.sinks.has_value();
  draw_storage(random, spec);
  return spec;
}

}  // namespace ridgeline::workloads
