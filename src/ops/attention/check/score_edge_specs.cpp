// Windows, soft caps, ALiBi and dropout, at every kind of dim.
#include <limits>
#include <utility>

#include "ops/attention/check/edge_specs.h"

namespace ridgeline::workloads {
namespace {

using enum DType;
using Specs = std::vector<AttentionSpec>;

ScoreSpec all_but_a_mask() {
  return {.window_left = 170,
          .window_right = 40,
          .softcap = 3,
          .alibi = 0.02,
          .slopes_each_sequence = true,
          .dropout = 0.2F};
}

ScoreSpec everything() {
  ScoreSpec score = all_but_a_mask();
  score.mask = {.dtype = fp32, .spans = "hqk"};
  return score;
}

// Several of the largest tiles each way, with ragged ends.
AttentionSpec ragged(std::int64_t dim, std::int64_t v_dim, const ScoreSpec& score) {
  return {.heads = 2,
          .kv_heads = 1,
          .queries = 203,
          .keys = 277,
          .dim = dim,
          .v_dim = v_dim,
          .score = score,
          .lse = true,
          .deviation = 1.5};
}

Specs quick_specs() {
  return {{.batch = 2,
           .heads = 4,
           .kv_heads = 2,
           .queries = 70,
           .keys = 270,
           .dim = 40,
           .v_dim = 24,
           .sinks = fp32,
           .score = everything(),
           .lse = true},
          {.queries = 200, .keys = 150, .dim = 192, .v_dim = 128, .dtype = bf16, .causal = true},
          {.heads = 2, .queries = 140, .dim = 21, .score = {.window_left = 30, .window_right = 9}},
          {.queries = 200, .keys = 140, .causal = true, .score = {.softcap = 2}}};
}

void add_each_dim(Specs& specs) {
  const std::vector<ScoreSpec> scores{{.window_left = 70, .window_right = 33},
                                      {.softcap = 3},
                                      {.alibi = 0.03},
                                      {.mask = MaskSpec{.spans = "qk"}},
                                      {.mask = MaskSpec{.dtype = bf16, .spans = "hqk"}},
                                      {.dropout = 0.3F},
                                      everything()};
  const std::vector<std::pair<std::int64_t, std::int64_t>> dims{{64, 64}, {128, 128}, {192, 128}, {256, 256}, {37, 37}};
  for (std::size_t row = 0; const auto& [dim, v_dim] : dims) {
    for (std::size_t i = row++; const ScoreSpec& score : scores) {
      AttentionSpec spec = ragged(dim, v_dim, score);
      spec.dtype = i % 3 == 2 ? bf16 : fp16;
      spec.causal = i++ % 2 == 1 && !score.window_right;
      specs.push_back(spec);
    }
  }
  const std::vector<std::pair<std::int64_t, std::int64_t>> odd_dims{
      {1, 1},     {3, 130},   {56, 64},   {65, 63},   {64, 128},  {120, 120}, {128, 64},
      {129, 127}, {184, 120}, {192, 128}, {192, 192}, {248, 248}, {255, 255}, {256, 8}};
  for (std::size_t i = 0; const auto& [dim, v_dim] : odd_dims) {
    specs.push_back(ragged(dim, v_dim, {}));
    specs.back().causal = i++ % 2 == 0;
    specs.back().heads_inside = true;
    specs.push_back(ragged(dim, v_dim, everything()));
    specs.back().sinks = fp16;
  }
}

void add_windows(Specs& specs) {
  constexpr std::int64_t kEndless = std::numeric_limits<std::int64_t>::max();
  const std::vector<ScoreSpec> windows{{.window_left = 0, .window_right = 0},
                                       {.window_left = 0},
                                       {.window_right = 0},
                                       {.window_left = 129},
                                       {.window_right = 129},
                                       {.window_left = 127, .window_right = 128},
                                       {.window_left = 1, .window_right = 300},
                                       {.window_left = kEndless, .window_right = kEndless}};
  for (const ScoreSpec& window : windows) {
    specs.push_back({.queries = 400, .keys = 530, .dim = 32, .score = window});
    specs.push_back({.queries = 450, .keys = 200, .dim = 32, .score = window});  // the first queries own no key
  }
  specs.push_back({.queries = 300, .dim = 32, .causal = true, .score = {.window_left = 50, .window_right = 50}});
}

void add_caps_and_slopes(Specs& specs) {
  // The scores' deviation is the square of q's and k's.
  for (const auto& [cap, deviation] :
       {std::pair{0.25F, 1.5}, {6.0F, 1.0}, {30.0F, 1.0}, {30.0F, 4.0}, {50.0F, 2.0}, {1e6F, 1.5}, {1e30F, 1.5}}) {
    for (const std::int64_t dim : {64, 128, 256}) {
      specs.push_back(ragged(dim, dim, {.softcap = cap}));
      specs.back().causal = dim > 64;
      specs.back().deviation = deviation;
    }
  }
  for (const double slope : {0.7, -0.1}) {
    specs.push_back({.batch = 2,
                     .heads = 3,
                     .queries = 200,
                     .keys = 400,
                     .dim = 32,
                     .causal = true,
                     .score = {.alibi = slope, .slopes_each_sequence = true},
                     .lse = true});
    specs.push_back({.heads = 2, .queries = 400, .keys = 150, .dim = 32, .score = {.alibi = slope}, .lse = true});
  }
  for (const float scale : {0.0F, -0.2F}) {
    for (const ScoreSpec& score : {ScoreSpec{.softcap = 3}, {.alibi = 0.03}, {.mask = MaskSpec{}}, everything()}) {
      specs.push_back(ragged(64, 64, score));
      specs.back().scale = scale;
    }
  }
}

void add_dropout(Specs& specs) {
  for (const float dropout : {1e-4F, 0.5F, 0.97F, 1.0F})
    specs.push_back(
        {.batch = 2, .heads = 4, .kv_heads = 2, .queries = 70, .keys = 140, .dim = 16, .score = {.dropout = dropout}});
  specs.push_back({.queries = 400,
                   .keys = 530,
                   .dim = 32,
                   .causal = true,
                   .window = 150,
                   .sinks = fp32,
                   .score = {.dropout = 0.25F}});
  specs.push_back(
      {.queries = 400, .keys = 333, .dim = 32, .score = {.window_left = 20, .window_right = 140, .dropout = 0.25F}});
}

void add_packed(Specs& specs) {
  const std::vector<int> queries{3, 0, 201, 1, 70, 5};
  const std::vector<int> keys{150, 9, 263, 1, 33, 0};
  for (const ScoreSpec& score : {ScoreSpec{.window_left = 40, .window_right = 17},
                                 {.softcap = 2},
                                 {.alibi = 0.05, .slopes_each_sequence = true},
                                 {.dropout = 0.3F}}) {
    specs.push_back(with_lengths({.heads = 4, .kv_heads = 2, .dim = 32, .causal = !score.window_right, .score = score},
                                 queries, keys));
  }
  for (const auto& [dim, v_dim] : {std::pair{64, 64}, {128, 128}, {192, 128}, {256, 256}, {19, 45}})
    specs.push_back(with_lengths(
        {.heads = 2, .kv_heads = 1, .dim = dim, .v_dim = v_dim, .sinks = fp32, .score = all_but_a_mask(), .lse = true},
        queries, keys));
  // Rows of no sequence, at both ends.
  specs.push_back(
      {.heads = 2, .queries = 90, .dim = 24, .v_dim = 40, .q_offsets = {5, 40, 80}, .score = all_but_a_mask()});
}

}  // namespace

Specs score_edge_specs(bool quick) {
  Specs specs = quick_specs();
  if (quick) return specs;
  add_each_dim(specs);
  add_windows(specs);
  add_caps_and_slopes(specs);
  add_dropout(specs);
  add_packed(specs);
  return specs;
}

}  // namespace ridgeline::workloads
