#include <utility>

#include "ops/attention/decode/check/spec.h"

namespace ridgeline::workloads {
namespace {

using enum DType;
using Specs = std::vector<DecodeSpec>;

Specs plain_specs(bool quick) {
  Specs specs{{.batch = 5,
               .heads = 8,
               .kv_heads = 2,
               .lengths = {700, 0, 1, 33, 160},
               .spare = 9,
               .dim = 128,
               .dtype = bf16,
               .page_size = 16,
               .heads_inside = true},
              {.batch = 3,
               .heads = 9,
               .kv_heads = 3,
               .queries = 7,
               .lengths = {3, 500, 64},
               .dim = 40,
               .window = 150,
               .sinks = bf16,
               .lse = true},
              {.batch = 2,
               .heads = 2,
               .kv_heads = 1,
               .queries = 2,
               .lengths = {90, 2},
               .dim = 200,
               .page_size = 5,
               .lse = true,
               .deviation = 2}};
  if (quick) return specs;

  for (const std::int64_t dim : {8, 64, 72, 128, 136, 256}) {
    for (const DType dtype : {fp16, bf16}) {
      specs.push_back({.batch = 3,
                       .heads = 8,
                       .kv_heads = 2,
                       .queries = 3,
                       .lengths = {401, 3, 32},
                       .spare = 40,
                       .dim = dim,
                       .dtype = dtype,
                       .page_size = dtype == fp16 ? 16 : 0,
                       .lse = true,
                       .deviation = 2});
    }
  }
  for (const std::int64_t page_size : {1, 3, 24, 256, 5000}) {
    specs.push_back({.batch = 2, .heads = 2, .lengths = {1100, 77}, .dim = 24, .page_size = page_size, .window = 1000});
  }
  for (const std::int64_t window : {1, 17, 128}) {
    specs.push_back({.batch = 3,
                     .heads = 2,
                     .kv_heads = 1,
                     .queries = 40,
                     .lengths = {600, 39, 130},
                     .dim = 32,
                     .page_size = 8,
                     .window = window});
  }
  for (const float scale : {0.0F, -0.3F, 1.3F})
    specs.push_back({.queries = 2, .lengths = {400}, .scale = scale, .lse = true});
  for (const Layout& layout : {Layout{.padding = 8, .batch_padding = 8},
                               {.reversed = true},
                               {.column_major = true},
                               {.padding = 1, .misalignment = 1},
                               {.step = -1}}) {
    for (const std::int64_t page_size : {0, 4}) {
      specs.push_back({.batch = 2,
                       .heads = 2,
                       .queries = 2,
                       .lengths = {50, 150},
                       .dim = 24,
                       .page_size = page_size,
                       .layout = layout});
    }
  }
  specs.insert(specs.end(), {{.queries = 0, .lengths = {5}},
                             {.batch = 2, .lengths = {0}},
                             {.batch = 2, .heads = 3, .lengths = {0}, .page_size = 1, .sinks = fp32, .lse = true},
                             // Every split has a part of one sequence.
                             {.heads = 2, .kv_heads = 1, .lengths = {70000}, .dim = 72, .sinks = fp16, .lse = true},
                             // Each split has many sequences, or most of a long one and many short.
                             {.batch = 333, .heads = 32, .lengths = {1, 40, 0, 17, 33}, .dim = 8, .page_size = 16},
                             {.batch = 40,
                              .heads = 48,
                              .lengths = {3, 0, 2, 20, 1, 9, 1, 1, 7, 5, 2, 2, 31, 600},
                              .dim = 8,
                              .heads_inside = true},
                             // One split, with more warps than a card holds, and more pages than a warp does.
                             {.batch = 2, .heads = 1200, .lengths = {140, 9}, .dim = 8, .page_size = 2}});
  return specs;
}

void add_quick_options(Specs& specs) {
  specs.insert(
      specs.end(),
      {{.batch = 3,
        .heads = 8,
        .kv_heads = 2,
        .lengths = {700, 0, 37},
        .spare = 5,
        .dtype = bf16,
        .kv_dtype = e4m3,
        .page_size = 16,
        .scale_each_head = true},
       {.batch = 2,
        .heads = 4,
        .kv_heads = 2,
        .queries = 2,
        .lengths = {300, 9},
        .dim = 128,
        .kv_dtype = e4m3,
        .score = {.softcap = 2, .alibi = 0.02},
        .lse = true},
       {.batch = 2,
        .heads = 6,
        .kv_heads = 2,
        .queries = 5,
        .lengths = {330, 4},
        .starts = {7, 30},
        .dim = 56,
        .v_dim = 32,
        .page_size = 5,
        .causal = false,
        .score = {.window_left = 200, .window_right = 2, .softcap = 2, .alibi = 0.02, .slopes_each_sequence = true},
        .lse = true},
       {.heads = 2, .lengths = {70}, .dim = 96, .dtype = bf16, .score = {.softcap = 3}},
       {.heads = 2, .lengths = {70}, .dim = 192, .v_dim = 128, .score = {.alibi = 0.05}},
       {.heads = 2, .lengths = {70}, .dim = 256, .kv_dtype = e4m3},
       {.batch = 3,
        .heads = 20,
        .kv_heads = 1,
        .lengths = {330, 1, 33},
        .spare = 7,
        .dim = 576,
        .v_dim = 512,
        .latent = true,
        .dtype = bf16,
        .page_size = 16,
        .lse = true}});
}

void add_latent(Specs& specs) {
  for (const auto& [dim, v_dim] : {std::pair{576, 512}, {320, 256}, {264, 264}, {512, 8}, {96, 64}}) {
    for (const std::int64_t page_size : {0, 1, 64}) {
      specs.push_back({.batch = 4,
                       .heads = 6,
                       .kv_heads = page_size == 1 ? 2 : 1,
                       .queries = 3,
                       .lengths = {700, 0, 2, 64},
                       .starts = {0, 5},
                       .spare = 9,
                       .dim = dim,
                       .v_dim = v_dim,
                       .latent = true,
                       .dtype = page_size == 0 ? bf16 : fp16,
                       .page_size = page_size,
                       .window = page_size == 1 ? std::optional(150) : std::nullopt,
                       .sinks = fp32,
                       .score = page_size == 0 ? ScoreSpec{.softcap = 2, .alibi = 0.02} : ScoreSpec{},
                       .lse = true});
    }
  }
  specs.push_back({.heads = 2, .kv_heads = 1, .lengths = {40}, .dim = 576, .v_dim = 512});
}

void add_ragged(Specs& specs) {
  for (const std::int64_t dim : {37, 100, 250}) {
    for (const std::optional<DType> kv_dtype : {std::optional(e4m3), {}})
      specs.push_back({.batch = 2,
                       .heads = 4,
                       .kv_heads = 2,
                       .lengths = {300, 17},
                       .dim = dim,
                       .dtype = dim == 100 ? fp16 : bf16,
                       .kv_dtype = kv_dtype,
                       .page_size = kv_dtype ? 16 : 0});
  }
  for (const std::int64_t dim : {64, 128, 256}) {  // whose rows overhang their tiles
    for (const std::optional<DType> kv_dtype : {std::optional(e4m3), {}})
      specs.push_back({.heads = 2,
                       .lengths = {200},
                       .dim = dim,
                       .kv_dtype = kv_dtype,
                       .kv_layout = Layout{.padding = 1, .misalignment = 1}});
  }
  for (const std::int64_t dim : {573, 300}) {
    specs.push_back({.batch = 2,
                     .heads = 5,
                     .kv_heads = 1,
                     .lengths = {300, 17},
                     .dim = dim,
                     .v_dim = dim == 300 ? 299 : 512,
                     .latent = true,
                     .dtype = dim == 300 ? fp16 : bf16,
                     .page_size = dim == 300 ? 16 : 0});
  }
}

// More queries to a KV head than one warp takes.
void add_many_rows(Specs& specs, bool quick) {
  for (const std::int64_t dim : {64, 128, 256, 40, 104, 48, 144}) {
    for (const std::int64_t queries : {3, 5, 8, 17}) {
      const bool paged = queries % 5 == 0 || queries == 3;
      specs.push_back({.batch = 4,
                       .heads = 16,
                       .kv_heads = 2,
                       .queries = queries,
                       .lengths = {1100, 0, 9, 131},
                       .starts = {0, 3},
                       .spare = 5,
                       .dim = dim,
                       .dtype = paged ? fp16 : bf16,
                       .page_size = paged ? queries - 2 : 0,
                       .window = queries == 5 ? std::optional(200) : std::nullopt,
                       .sinks = fp32,
                       .score = queries == 17 ? ScoreSpec{.softcap = 2, .alibi = 0.02} : ScoreSpec{},
                       .lse = true});
      specs.push_back(specs.back());
      specs.back().kv_dtype = e4m3;
      if (quick && queries == 5) break;
    }
    if (quick && dim == 256) return;
  }
}

void add_e4m3(Specs& specs) {
  // bf16 queries beyond either end of fp16's range. The keys saturate, or are zero.
  for (const auto& [deviation, scale] : {std::pair{1e6, 1e-9F}, {1e-12, 1.0F}})
    specs.push_back(
        {.heads = 3, .lengths = {200}, .dtype = bf16, .kv_dtype = e4m3, .scale = scale, .deviation = deviation});
  for (const std::int64_t dim : {16, 64, 72, 80, 128, 192, 256}) {
    for (const DType dtype : {fp16, bf16}) {
      const bool paged = dtype == fp16;
      specs.push_back({.batch = 3,
                       .heads = 8,
                       .kv_heads = 2,
                       .queries = paged ? 1 : 3,
                       .lengths = {901, 3, 32},
                       .spare = 11,
                       .dim = dim,
                       .dtype = dtype,
                       .kv_dtype = e4m3,
                       .page_size = paged ? 16 : 0,
                       .lse = true,
                       .heads_inside = dim % 64 == 0,
                       .deviation = 1.5,
                       .scale_each_head = !paged});
    }
  }
  for (const std::int64_t page_size : {1, 5, 24, 256})
    specs.push_back({.batch = 2,
                     .heads = 2,
                     .lengths = {600, 77},
                     .kv_dtype = e4m3,
                     .page_size = page_size,
                     .shared_pages = 2,
                     .window = 500,
                     .sinks = fp32});
  for (const Layout& layout : {Layout{.padding = 16},
                               {.padding = 8},
                               {.misalignment = 8},
                               {.padding = 1, .misalignment = 1},
                               {.column_major = true}}) {
    for (const std::optional<DType> kv_dtype : {std::optional(e4m3), {}})
      specs.push_back({.batch = 2,
                       .heads = 4,
                       .kv_heads = 2,
                       .lengths = {50, 350},
                       .kv_dtype = kv_dtype,
                       .page_size = layout.padding,
                       .kv_layout = layout});
  }
  specs.insert(
      specs.end(),
      {// Every split has a part of one sequence.
       {.heads = 4, .kv_heads = 1, .lengths = {6000}, .dim = 128, .kv_dtype = e4m3, .sinks = fp16, .lse = true},
       // More rows than one tile of queries.
       {.heads = 8, .kv_heads = 1, .queries = 9, .lengths = {400}, .dtype = bf16, .kv_dtype = e4m3, .scale = -0.2F},
       // Small keys are subnormal in e4m3.
       {.heads = 2, .lengths = {300}, .kv_dtype = e4m3, .scale = 1000, .lse = true, .deviation = 0.01}});
}

void add_scores(Specs& specs) {
  const ScoreSpec all{.window_left = 300, .window_right = 1, .softcap = 3, .alibi = 0.01, .slopes_each_sequence = true};
  const std::vector<ScoreSpec> scores{{},
                                      {.window_left = 0, .window_right = 0},
                                      {.window_left = 130},
                                      {.window_right = 2},
                                      {.softcap = 0.5},
                                      {.softcap = 30},
                                      {.softcap = 1e6},
                                      {.alibi = 0.01},
                                      {.alibi = 0.7, .slopes_each_sequence = true},
                                      {.alibi = -0.05},
                                      all};
  for (const ScoreSpec& score : scores) {
    for (const bool causal : {false, true}) {
      specs.push_back({.batch = 3,
                       .heads = 6,
                       .kv_heads = 2,
                       .queries = 5,
                       .lengths = {520, 5, 67},
                       .spare = 3,
                       .dim = causal ? 128 : 64,
                       .page_size = causal ? 0 : 16,
                       .causal = causal,
                       .score = score,
                       .lse = true,
                       .deviation = score.softcap == 30 ? 4 : 1.5});
    }
  }
  for (const float scale : {0.0F, -0.3F})
    specs.push_back(
        {.heads = 2, .queries = 3, .lengths = {400}, .causal = false, .scale = scale, .score = all, .lse = true});
  const std::vector<std::pair<std::int64_t, std::int64_t>> dims{
      {1, 1}, {7, 7}, {33, 100}, {64, 128}, {128, 64}, {192, 128}, {255, 255}, {256, 256}, {256, 8}};
  for (const auto& [dim, v_dim] : dims) {
    specs.push_back(
        {.batch = 2, .heads = 4, .kv_heads = 2, .lengths = {450, 20}, .dim = dim, .v_dim = v_dim, .dtype = bf16});
    for (const std::optional<DType> kv_dtype : {std::optional(e4m3), {}})
      specs.push_back({.batch = 2,
                       .heads = 4,
                       .kv_heads = 2,
                       .queries = 3,
                       .lengths = {450, 2},
                       .dim = dim,
                       .v_dim = v_dim,
                       .kv_dtype = kv_dtype,
                       .page_size = 24,
                       .causal = false,
                       .sinks = fp32,
                       .score = all,
                       .lse = true});
  }
  // Fewer keys than queries, all of which see them.
  specs.push_back(
      {.batch = 3, .heads = 2, .queries = 40, .lengths = {3, 0, 170}, .causal = false, .score = {.alibi = 0.1}});
}

void add_starts(Specs& specs) {
  for (const std::int64_t page_size : {0, 1, 5, 16, 256}) {
    specs.push_back({.batch = 4,
                     .heads = 4,
                     .kv_heads = 2,
                     .queries = 2,
                     .lengths = {500, 0, 1, 40},
                     .starts = {259, 9, 0, 16},
                     .page_size = page_size,
                     .score = {.alibi = 0.02}});
    specs.push_back({.batch = 2,
                     .heads = 2,
                     .lengths = {500, 40},
                     .starts = {3, 300},
                     .dim = 128,
                     .kv_dtype = e4m3,
                     .page_size = page_size,
                     .window = 333});
  }
}

}  // namespace

Specs decode_edge_specs(bool quick) {
  Specs specs = plain_specs(quick);
  add_quick_options(specs);
  add_ragged(specs);
  add_many_rows(specs, quick);
  if (quick) return specs;
  add_e4m3(specs);
  add_latent(specs);
  add_scores(specs);
  add_starts(specs);
  return specs;
}

}  // namespace ridgeline::workloads
