// Boolean and added masks: what they hide, how they broadcast and how they are stored.
#include <utility>

#include "ops/attention/check/edge_specs.h"

namespace ridgeline::workloads {
namespace {

using enum DType;
using Specs = std::vector<AttentionSpec>;

// Three rows of the largest tiles by five columns, so that a hidden one can be first, last or between.
AttentionSpec of_many_tiles(const MaskSpec& mask, std::int64_t dim = 32) {
  return {.heads = 2, .kv_heads = 1, .queries = 397, .keys = 531, .dim = dim, .score = {.mask = mask}};
}

AttentionSpec of_many_heads(const MaskSpec& mask) {
  return {.batch = 2, .heads = 4, .kv_heads = 2, .queries = 70, .keys = 141, .dim = 16, .score = {.mask = mask}};
}

void add_patterns(Specs& specs) {
  using enum Hidden;
  for (const Hidden hidden : {few, most, tiles, rows, columns, padding, everything}) {
    specs.push_back(of_many_tiles({.hidden = hidden}));
    specs.push_back(of_many_tiles({.dtype = hidden == tiles ? fp32 : fp16, .spans = "qk", .hidden = hidden}));
  }
  for (const std::int64_t dim : {128, 192, 256}) {
    specs.push_back(of_many_tiles({.hidden = tiles}, dim));
    specs.back().heads = 1;
    specs.back().v_dim = dim == 192 ? 128 : dim;
  }
  for (const Hidden hidden : {tiles, rows, columns}) {
    AttentionSpec spec = of_many_tiles({.dtype = bf16, .hidden = hidden, .frozen = hidden == rows});
    spec.causal = true;
    spec.window = 300;
    spec.sinks = fp32;
    spec.lse = true;
    specs.push_back(spec);
  }
  specs.push_back(of_many_tiles({.spans = "hk", .hidden = columns}));
  specs.push_back(of_many_tiles({.spans = "q", .hidden = rows}));
  // Blocks take several tiles, of which some have nothing to do.
  specs.push_back(
      {.batch = 3, .heads = 24, .kv_heads = 12, .queries = 260, .dim = 8, .score = {.mask = MaskSpec{.hidden = rows}}});
}

// A row that is a finite penalty throughout is not hidden.
void add_penalties(Specs& specs) {
  using enum Penalty;
  for (const auto& [dtype, penalty] :
       {std::pair{fp32, billion}, {fp32, lowest}, {bf16, billion}, {bf16, lowest}, {fp16, lowest}}) {
    for (const Hidden hidden : {Hidden::rows, Hidden::padding}) {
      specs.push_back({.batch = 2,
                       .queries = 203,
                       .keys = 277,
                       .dim = 32,
                       .dtype = dtype == bf16 ? bf16 : fp16,
                       .causal = dtype == bf16 && hidden == Hidden::rows,
                       .score = {.mask = MaskSpec{.dtype = dtype, .hidden = hidden, .penalty = penalty}},
                       .lse = true});
    }
  }
  specs.push_back(of_many_tiles({.dtype = fp32, .hidden = Hidden::tiles, .penalty = lowest}));
  specs.push_back(of_many_heads({.dtype = fp32, .spans = "q", .hidden = Hidden::everything, .penalty = billion}));
  AttentionSpec all = of_many_heads({.dtype = fp32, .hidden = Hidden::rows, .penalty = lowest});
  all.score = {
      .window_left = 90, .window_right = 9, .softcap = 3, .alibi = 0.02, .mask = all.score.mask, .dropout = 0.2F};
  specs.push_back(all);
  all.sinks = fp32;
  specs.push_back(all);
}

void add_broadcasts(Specs& specs) {
  for (std::size_t i = 0;
       const char* spans : {"", "k", "q", "h", "b", "bk", "hk", "bq", "bhk", "bhq", "qk", "hqk", "bqk", "bhqk"}) {
    specs.push_back(of_many_heads({.spans = spans, .expanded = i % 3 == 2}));
    specs.push_back(of_many_heads({.dtype = i++ % 2 == 0 ? fp16 : fp32, .spans = spans}));
    specs.back().sinks = fp32;  // or what is added to a whole row would change nothing
    specs.back().lse = true;
  }
  for (const char* spans : {"bk", "hq", "qk"})
    specs.push_back(of_many_heads({.dtype = fp32, .spans = spans, .expanded = true}));
}

void add_layouts(Specs& specs) {
  for (const Layout& layout : {Layout{.padding = 3},
                               {.padding = 2, .batch_padding = 1, .misalignment = 1},
                               {.column_major = true},
                               {.step = 3},
                               {.step = -1, .reversed = true}}) {
    for (const DType dtype : {uint8, bf16, fp32}) specs.push_back(of_many_heads({.dtype = dtype, .layout = layout}));
  }
  // Rows that are whole vectors, as a kernel would like them.
  for (const DType dtype : {uint8, fp16, fp32})
    specs.push_back({.heads = 2,
                     .queries = 256,
                     .keys = 384,
                     .score = {.mask = MaskSpec{.dtype = dtype, .hidden = Hidden::tiles}}});
  for (const auto& [queries, keys] : {std::pair{1, 300}, {200, 1}, {0, 5}, {5, 0}})
    specs.push_back({.heads = 2, .queries = queries, .keys = keys, .score = {.mask = MaskSpec{.dtype = fp32}}});
}

}  // namespace

Specs mask_edge_specs(bool quick) {
  Specs specs{{.heads = 2,
               .kv_heads = 1,
               .queries = 200,
               .keys = 270,
               .dim = 16,
               .score = {.mask = MaskSpec{.hidden = Hidden::tiles}}},
              {.batch = 2,
               .heads = 2,
               .queries = 90,
               .keys = 140,
               .dim = 16,
               .dtype = bf16,
               .score = {.mask = MaskSpec{
                             .dtype = bf16, .spans = "bqk", .hidden = Hidden::padding, .penalty = Penalty::lowest}}}};
  if (quick) return specs;
  add_patterns(specs);
  add_penalties(specs);
  add_broadcasts(specs);
  add_layouts(specs);
  return specs;
}

}  // namespace ridgeline::workloads
