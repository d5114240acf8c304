// Keys and values as a server holds them: in pages, in fp8 under a 16-bit q, or both.
#include <utility>

#include "ops/attention/check/edge_specs.h"

namespace ridgeline::workloads {
namespace {

using enum DType;
using Specs = std::vector<AttentionSpec>;

// Prompts, a later chunk of one, tokens that are being decoded, and sequences without queries, keys or both.
AttentionSpec mixed(const AttentionSpec& spec) {
  return with_lengths(spec, {1, 200, 0, 1, 0, 37, 3, 2}, {300, 397, 0, 1, 50, 37, 256, 0});
}

void add_pages(Specs& specs) {
  for (const std::int64_t page_size : {1, 5, 16, 24, 64, 128, 256}) {
    specs.push_back(
        mixed({.heads = 4, .kv_heads = 2, .page_size = page_size, .causal = true, .heads_inside = page_size % 2 == 0}));
    specs.push_back(mixed({.heads = 2,
                           .kv_heads = 1,
                           .dim = 128,
                           .dtype = bf16,
                           .page_size = page_size,
                           .shared_pages = 1 + (40 / page_size),
                           .causal = page_size != 24,
                           .sinks = fp32,
                           .lse = true}));
    // The pages behind the window are gone.
    specs.push_back(mixed({.dim = 32, .page_size = page_size, .causal = true, .window = 40}));
    specs.push_back(
        mixed({.heads = 2, .kv_dtype = e4m3, .page_size = page_size, .causal = true, .scale_each_head = true}));
  }
  const ScoreSpec all{.window_left = 150,
                      .window_right = 20,
                      .softcap = 3,
                      .alibi = 0.02,
                      .slopes_each_sequence = true,
                      .dropout = 0.2F};
  for (const auto& [dim, v_dim] : {std::pair{64, 64}, {128, 128}, {192, 128}, {256, 256}, {72, 72}, {37, 50}}) {
    specs.push_back(mixed({.dim = dim, .v_dim = v_dim, .page_size = 16, .causal = true}));
    specs.push_back(mixed({.heads = 2, .kv_heads = 1, .dim = dim, .v_dim = v_dim, .page_size = 24, .score = all}));
    specs.push_back(mixed({.dim = dim,
                           .v_dim = v_dim,
                           .dtype = bf16,
                           .kv_dtype = e4m3,
                           .page_size = 16,
                           .causal = true,
                           .score = {.softcap = 3}}));
  }
  for (const Layout& layout : {Layout{.padding = 8, .batch_padding = 8},
                               {.padding = 1, .misalignment = 1},
                               {.misalignment = 4},
                               {.column_major = true},
                               {.step = -1, .reversed = true}}) {
    specs.push_back(mixed({.heads = 2, .dim = 32, .page_size = 16, .causal = true, .layout = layout}));
    specs.push_back(
        mixed({.heads = 2, .dim = 32, .kv_dtype = e4m3, .page_size = 5, .causal = true, .kv_layout = layout}));
  }
  specs.insert(specs.end(), {mixed({.heads = 2, .dim = 128, .dtype = e4m3, .page_size = 16, .causal = true}),
                             mixed({.dtype = e5m2, .page_size = 5, .causal = true, .window = 100}),
                             mixed({.kv_dtype = e5m2, .page_size = 16, .causal = true, .scale = -0.2F}),
                             // The keys fill their rows of the table.
                             with_lengths({.heads = 2, .page_size = 16, .causal = true}, {256, 1}, {256, 256}),
                             with_lengths({.page_size = 16}, {3, 0}, {0, 0}),
                             // More queries than keys; rows of no sequence; and k_offsets that do not start at zero.
                             {.heads = 2,
                              .queries = 260,
                              .keys = 200,
                              .q_offsets = {4, 220, 250},
                              .k_offsets = {7, 50, 200},
                              .page_size = 16,
                              .causal = true}});
}

void add_fp8_keys(Specs& specs) {
  for (const auto& [dim, v_dim] : {std::pair{64, 64}, {128, 128}, {192, 128}, {256, 256}, {37, 50}}) {
    specs.push_back({.batch = 2,
                     .heads = 2,
                     .kv_heads = 1,
                     .queries = 203,
                     .keys = 277,
                     .dim = dim,
                     .v_dim = v_dim,
                     .kv_dtype = dim == 128 ? e5m2 : e4m3,
                     .causal = dim > 100,
                     .lse = true});
  }
  specs.push_back({.heads = 4,
                   .kv_heads = 2,
                   .queries = 70,
                   .keys = 277,
                   .dtype = bf16,
                   .kv_dtype = e4m3,
                   .score = {.softcap = 3, .mask = MaskSpec{}},
                   .heads_inside = true,
                   .scale_each_head = true});
  specs.push_back(mixed({.heads = 2, .kv_dtype = e4m3, .causal = true, .scale_each_head = true}));
}

}  // namespace

Specs cache_edge_specs(bool quick) {
  Specs specs{mixed({.heads = 2, .kv_heads = 1, .dim = 32, .page_size = 16, .shared_pages = 2, .causal = true}),
              mixed({.dim = 48,
                     .dtype = bf16,
                     .kv_dtype = e4m3,
                     .page_size = 5,
                     .causal = true,
                     .window = 100,
                     .score = {.softcap = 3}})};
  if (quick) return specs;
  add_pages(specs);
  add_fp8_keys(specs);
  return specs;
}

}  // namespace ridgeline::workloads
