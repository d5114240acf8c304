#include "ops/attention/check/spec.h"

#include <fmt/format.h>

#include <numeric>

#include "runtime/elements.h"

namespace ridgeline::workloads {

std::string text_of(const AttentionSpec& spec) {
  const auto shape = [&](std::int64_t heads, std::int64_t length) {
    return spec.packed() ? Dims{length, heads, spec.dim} : Dims{spec.batch, heads, length, spec.dim};
  };
  std::string text = concat(spec.dtype, " q ", shape(spec.heads, spec.queries), " k ", shape(spec.kv_heads, spec.keys));
  if (spec.packed())
    text += fmt::format(", q_offsets {}, k_offsets {}", fmt::join(spec.q_offsets, " "), fmt::join(spec.k_offsets, " "));
  if (spec.causal) text += ", causal";
  text += text_of_options(spec);
  if (is_fp8(spec.dtype)) text += concat(", out ", spec.fp8_out);
  if (spec.deterministic) text += ", deterministic";
  if (spec.dominant) text += concat(", key ", spec.dominant->index, " ahead by ", spec.dominant->gap);
  return text + concat(", deviation ", spec.deviation);
}

AttentionSpec with_lengths(AttentionSpec spec, const std::vector<int>& queries, const std::vector<int>& keys) {
  const auto offsets_of = [](const std::vector<int>& lengths) {
    std::vector<int> offsets(lengths.size() + 1);
    std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
    return offsets;
  };
  spec.q_offsets = offsets_of(queries);
  spec.k_offsets = offsets_of(keys);
  spec.queries = spec.q_offsets.back();
  spec.keys = spec.k_offsets.back();
  return spec;
}

}  // namespace ridgeline::workloads
