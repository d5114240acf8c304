#include "ops/attention/check/edge_specs.h"

#include <algorithm>
#include <iterator>

namespace ridgeline::workloads {
namespace {

using enum DType;
using Specs = std::vector<AttentionSpec>;

Specs quick_specs() {
  return {{.batch = 2,
           .heads = 4,
           .kv_heads = 2,
           .queries = 70,
           .keys = 300,
           .dim = 24,
           .causal = true,
           .window = 150,
           .sinks = bf16,
           .lse = true},
          {.heads = 3, .queries = 200, .keys = 33, .dtype = bf16, .causal = true, .heads_inside = true, .deviation = 3},
          {.heads = 2,
           .kv_heads = 1,
           .queries = 150,
           .keys = 290,
           .dim = 16,
           .q_offsets = {3, 3, 140, 141, 147},
           .k_offsets = {0, 9, 150, 150, 283},
           .causal = true},
          {.heads = 140, .kv_heads = 2, .queries = 2, .keys = 130, .dim = 8}};
}

void add_dense(Specs& specs) {
  for (const std::int64_t dim : {8, 64, 72, 128, 200, 256}) {
    for (const bool causal : {false, true}) {
      specs.push_back({.heads = 2,
                       .kv_heads = 1,
                       .queries = 257,
                       .keys = 385,
                       .dim = dim,
                       .dtype = causal ? fp16 : bf16,
                       .causal = causal,
                       .lse = true,
                       .deviation = 1.5});
    }
  }
  for (const std::int64_t keys : {0, 1, 127, 128, 129, 177})
    specs.push_back({.queries = 129, .keys = keys, .causal = keys % 2 == 1});
  for (const std::int64_t window : {1, 17, 128, 400})
    specs.push_back({.queries = 600, .keys = 900, .dim = 32, .causal = true, .window = window});
  for (const float scale : {0.0F, -0.3F, 1.3F})
    specs.push_back({.queries = 100, .keys = 400, .dtype = bf16, .causal = true, .scale = scale, .lse = true});
  for (const Layout& layout : {Layout{.padding = 8, .batch_padding = 8},
                               {.column_major = true},
                               {.padding = 1, .misalignment = 1},
                               {.step = -1, .reversed = true}}) {
    specs.push_back({.batch = 2, .heads = 2, .queries = 40, .keys = 50, .dim = 24, .layout = layout});
  }
  specs.insert(specs.end(), {{.queries = 0, .keys = 5, .sinks = fp32},
                             {.heads = 2, .queries = 300, .keys = 20, .causal = true, .sinks = fp32, .lse = true},
                             {.queries = 1, .keys = 20000, .dim = 128, .dtype = bf16},
                             // Scores so spread that late keys often outweigh all the earlier ones.
                             {.queries = 70, .keys = 2500, .lse = true, .deviation = 2.5},
                             {.queries = 70, .keys = 2500, .dim = 128, .deviation = 2.5},
                             // Blocks take several tiles, and pairs of them with one left over.
                             {.batch = 3,
                              .heads = 24,
                              .kv_heads = 12,
                              .queries = 530,
                              .dim = 8,
                              .causal = true,
                              .sinks = fp16,
                              .heads_inside = true}});
}

void add_packed(Specs& specs) {
  specs.insert(
      specs.end(),
      {{.queries = 256,
        .keys = 3,
        .dim = 32,
        .q_offsets = {0, 76, 110, 256},
        .k_offsets = {0, 1, 2, 3},
        .causal = true,
        .deviation = 3},
       {.heads = 9,
        .kv_heads = 3,
        .queries = 2,
        .keys = 8,
        .dtype = bf16,
        .q_offsets = {0, 1, 1, 2},
        .k_offsets = {0, 3, 3, 8},
        .causal = true,
        .lse = true},
       {.heads = 4,
        .kv_heads = 1,
        .queries = 128,
        .keys = 512,
        .dim = 256,
        .dtype = bf16,
        .q_offsets = {0, 0, 75, 128, 128},
        .k_offsets = {0, 158, 267, 320, 512}},
       {.heads = 2, .queries = 946, .q_offsets = {0, 144, 432, 944}, .causal = true, .window = 200, .sinks = fp32},
       {.heads = 4,
        .kv_heads = 2,
        .queries = 200,
        .keys = 260,
        .q_offsets = {0, 3, 140, 141, 200},
        .k_offsets = {0, 150, 170, 171, 260},
        .causal = true,
        .window = 40,
        .sinks = fp16,
        .lse = true},
       {.heads = 2, .queries = 90, .dim = 16, .q_offsets = {5, 40, 80}, .layout = {.padding = 1}},
       {.queries = 1, .q_offsets = {0, 0, 1, 1}},
       {.queries = 200, .q_offsets = {0}, .sinks = fp32},
       {.queries = 200, .q_offsets = {70, 70}}});
  AttentionSpec many{.heads = 3, .dim = 8, .q_offsets = {0}, .causal = true, .lse = true};
  for (int i = 0; i < 100; ++i) many.q_offsets.push_back(many.q_offsets.back() + (i * 37 % 150));
  many.k_offsets = many.q_offsets;
  many.queries = many.keys = many.q_offsets.back();
  specs.push_back(many);
}

AttentionSpec in_fp8(AttentionSpec spec, std::size_t index) {
  spec.fp8_out = spec.dtype;
  spec.dtype = index % 3 == 1 ? e5m2 : e4m3;
  spec.scale_each_head = index % 4 == 0;
  return spec;
}

// Every other spec again, in fp8.
void add_fp8(Specs& specs) {
  const std::size_t count = specs.size();
  for (std::size_t i = 0; i < count; i += 2) specs.push_back(in_fp8(specs[i + (i + 1 < count ? i / 4 % 2 : 0)], i));
}

void add_modified_scores(Specs& specs, AttentionPass pass, bool quick) {
  const bool forward = pass == AttentionPass::forward;
  for (const Specs& part : {score_edge_specs(quick), mask_edge_specs(quick)}) {
    for (std::size_t i = 0; i < part.size(); ++i) {
      AttentionSpec spec = part[i];
      // A tile that is skipped must still pass on its turn at dq, so such specs run in both modes.
      const bool skips = spec.score.mask && spec.score.mask->hidden >= Hidden::most;
      spec.deterministic = !forward && i % 2 == 0;
      specs.push_back(spec);
      spec.deterministic = !forward && !spec.deterministic;
      if (!forward && skips) specs.push_back(spec);
      if (forward && i % 7 == 0) specs.push_back(in_fp8(spec, i));
    }
  }
}

// Kernels visit the last key first.
void add_dominant_keys(Specs& specs) {
  const auto add = [&](DType dtype, std::int64_t keys, std::int64_t index, float gap) {
    specs.push_back({.queries = 3, .keys = keys, .dtype = dtype, .deviation = 0.5, .dominant = {{index, gap}}});
  };
  for (const std::int64_t index : {0, 70000, 131071}) add(e4m3, 131072, index, 12);
  add(e4m3, 32768, 32767, 11);
  add(e4m3, 1024, 1023, 9);
  add(e5m2, 8192, 8000, 10);
  add(fp16, 131072, 131071, 17.5);
}

}  // namespace

Specs attention_edge_specs(AttentionPass pass, bool quick) {
  Specs specs = quick_specs();
  if (!quick) {
    add_dense(specs);
    add_packed(specs);
  }
  if (pass == AttentionPass::forward) add_fp8(specs);
  if (pass == AttentionPass::forward && !quick) {
    // Long enough for the fp8 kernels to stop looking for peaks.
    for (const std::int64_t dim : {64, 128})
      specs.push_back({.queries = 70, .keys = 4000, .dim = dim, .dtype = e4m3, .deviation = 1.4});
    add_dominant_keys(specs);
  }
  for (std::size_t i = 0; AttentionSpec& spec : specs)
    spec.deterministic = pass != AttentionPass::forward && i++ % 3 != 1;
  add_modified_scores(specs, pass, quick);
  if (pass == AttentionPass::forward) std::ranges::copy(cache_edge_specs(quick), std::back_inserter(specs));
  for (AttentionSpec& spec : specs) spec.pass = pass;
  return specs;
}

}  // namespace ridgeline::workloads
