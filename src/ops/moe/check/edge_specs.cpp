#include <numeric>

#include "ops/moe/check/spec.h"

namespace ridgeline::workloads {
namespace {

using enum DType;
using Specs = std::vector<MoeSpec>;

constexpr GateOrder kStacked = GateOrder::stacked;
constexpr GateOrder kInterleaved = GateOrder::interleaved;

// Top 1, with just these many tokens for each expert.
MoeSpec with_counts(MoeFormat format, std::int64_t width, std::int64_t hidden, std::vector<std::int64_t> counts) {
  return {.experts = {format, std::ssize(counts), width, hidden},
          .tokens = std::reduce(counts.begin(), counts.end()),
          .top_k = 1,
          .counts = std::move(counts)};
}

void add_quick(Specs& specs, MoeFormat format) {
  specs.push_back({.experts = {format, 6, 160, 96}, .tokens = 19, .routed = 6, .router_bias = 0.5});
  specs.push_back({.experts = {format, 3, 96, 160, kStacked, {}, Scaled::row},
                   .tokens = 23,
                   .top_k = 3,
                   .first_expert = 2,
                   .swiglu = Swiglu::plain(),
                   .bad_ids = true,
                   .out = fp32,
                   .layout = {.padding = 3, .misalignment = 1}});
}

// Every count of choices, since they share a block's warps.
void add_few_tokens(Specs& specs, MoeFormat format) {
  for (int top_k = 1; top_k <= 8; ++top_k) {
    const ExpertsSpec experts{format, 9, 32 * (3 + (5 * top_k)), 32 * (19 - (2 * top_k)),
                              top_k % 2 == 0 ? kStacked : kInterleaved};
    specs.push_back({.experts = experts, .tokens = 1 + (top_k % 3), .top_k = top_k, .routed = 9});
    specs.push_back({.experts = experts, .tokens = 1, .top_k = top_k, .first_expert = 1, .bad_ids = true});
  }
}

// A small deviation leaves the shape of the sigmoid to matter, and a large one the clamps.
void add_options(Specs& specs, MoeFormat format) {
  specs.push_back({.experts = {format, 3, 128, 128, kStacked, fp32, Scaled::expert},
                   .tokens = 20,
                   .top_k = 2,
                   .route_weights = bf16,
                   .out = fp16,
                   .deviation = 0.125});
  specs.push_back({.experts = {format, 3, 288, 64, kInterleaved, fp16, Scaled::row},
                   .tokens = 20,
                   .top_k = 2,
                   .swiglu = Swiglu::plain(),
                   .route_weights = fp16,
                   .deviation = 0.25});
  specs.push_back({.experts = {format, 3, 64, 224, kInterleaved, {}, Scaled::nothing},
                   .tokens = 20,
                   .top_k = 2,
                   .swiglu = {0.5F, 2, -3},
                   .deviation = 3});
  for (const Layout& layout :
       {Layout{.padding = 8}, {.misalignment = 3}, {.column_major = true}, {.step = -2}, {.reversed = true}}) {
    const DType out = layout.column_major ? fp32 : bf16;
    specs.push_back({.experts = {format, 3, 96}, .tokens = 9, .top_k = 2, .out = out, .layout = layout});
    specs.push_back({.experts = {format, 5, 96}, .tokens = 9, .routed = 5, .out = fp16, .layout = layout});
  }
  if (format.activations != e4m3) return;
  for (const auto& [scaled, layout] : {std::pair{Scaled::nothing, Layout{}},
                                       {Scaled::tensor, {.padding = 16}},
                                       {Scaled::row, {}},
                                       {Scaled::row, {.padding = 1, .misalignment = 5}},
                                       {Scaled::row, {.column_major = true}}}) {
    specs.push_back(
        {.experts = {format, 3, 160, 64}, .tokens = 21, .top_k = 2, .x = e4m3, .x_scaled = scaled, .layout = layout});
  }
}

void add_widths(Specs& specs, MoeFormat format) {
  for (const auto& [width, hidden] : {std::pair{32, 32}, {256, 256}, {2880, 96}, {96, 2880}, {448, 416}}) {
    specs.push_back({.experts = {format, 2, width, hidden}, .tokens = 5, .top_k = 2});
  }
}

// The token tile is a multiple of 16 up to 256, and follows from both the mean count and each expert's own.
// Among thousands of tokens with only 32 hidden values, one would come close to the bound for e4m3 by rounding alone.
void add_counts(Specs& specs, MoeFormat format) {
  specs.push_back(with_counts(format, 64, 64, {0, 1, 8, 17, 250, 257, 600, 2500}));
  specs.push_back(with_counts(format, 64, 32, {5, 0, 3}));

  std::vector<std::int64_t> every_tile{1800};
  for (std::int64_t tile = 16; tile <= 256; tile += 16) every_tile.push_back(tile - (tile / 16 % 3));
  specs.push_back(with_counts(format, 64, 64, every_tile));

  std::vector<std::int64_t> skewed(100);
  skewed[0] = 1;
  skewed[57] = 17;
  skewed.back() = 600;
  specs.push_back(with_counts(format, 64, 64, skewed));

  for (const std::int64_t mean : {12, 24, 48, 90, 170}) {
    specs.push_back(with_counts(format, 160, 96, {mean / 2, mean + (mean / 2) + 1}));
  }
  // Sums that go round the pipeline of stages, under a full tile.
  specs.push_back(with_counts(format, 1184, 32, {250}));
  specs.push_back(with_counts(format, 32, 1184, {250}));
}

void add_routings(Specs& specs, MoeFormat format) {
  specs.insert(specs.end(), {{.experts = {format}, .tokens = 0},
                             {.experts = {format}, .tokens = 0, .routed = 4},
                             {.experts = {format, 1}, .tokens = 1, .top_k = 1, .routed = 1},
                             {.experts = {format, 32, 160, 64}, .tokens = 1, .routed = 32, .router_bias = 0.5},
                             {.experts = {format, 3}, .tokens = 16, .counts = {0, 0, 0}},
                             {.experts = {format, 7}, .tokens = 128, .top_k = 8, .bad_ids = true},
                             {.experts = {format, 5, 64, 32, kInterleaved, fp32},
                              .tokens = 70,
                              .first_expert = 6,
                              .routed = 13,
                              .router_bias = 1},
                             // Several tiles for each SM, in both products.
                             {.experts = {format, 1024}, .tokens = 150, .top_k = 16, .routed = 1024},
                             {.experts = {format, 20, 160}, .tokens = 3, .top_k = 9, .bad_ids = true},
                             {.experts = {format, 150, 288, 160}, .tokens = 100, .top_k = 2}});
}

// Scales that change within a row, past 32 steps too, in tiles of every size.
void add_outliers(Specs& specs, MoeFormat format, bool quick) {
  const auto add = [&](std::int64_t width, std::int64_t hidden, GateOrder order,
                       const std::vector<std::int64_t>& counts) {
    specs.push_back(with_counts(format, width, hidden, counts));
    specs.back().experts.gate_order = order;
    specs.back().experts.outliers = 0x1p20;
    specs.back().swiglu = Swiglu::plain();
  };
  add(416, 288, kStacked, {1, 20});
  if (quick) return;
  add(4256, 256, kInterleaved, {3, 70});
  add(256, 4256, kInterleaved, {9});
  add(640, 640, kStacked, {5, 130, 256, 300});
}

// Each spread needs another encoding.
void add_spreads(Specs& specs, MoeFormat format, bool quick) {
  for (const int spread : {20, 60, 200}) {
    const ExpertsSpec experts{.format = format, .count = 2, .width = 224, .hidden = 96, .spread = spread};
    specs.push_back({.experts = experts, .tokens = 12, .top_k = 2});
    if (quick) continue;
    specs.push_back({.experts = experts, .tokens = 320, .top_k = 1, .counts = {280, 40}, .out = fp32});
    specs.back().experts.gate_order = kStacked;
  }
}

}  // namespace

std::vector<MoeSpec> moe_edge_specs(bool quick) {
  Specs specs;
  for (const MoeFormat& format : kMoeFormats) {
    add_quick(specs, format);
    if (format.mxfp4) add_spreads(specs, format, quick);
    if (!format.mxfp4 && format.activations == e4m3) add_outliers(specs, format, quick);
    if (quick) continue;
    add_options(specs, format);
    add_widths(specs, format);
    add_few_tokens(specs, format);
    add_counts(specs, format);
    add_routings(specs, format);
    for (const double deviation : {0x1p-10, 0x1p-12})  // with no bias, the hidden values are as small
      specs.push_back({.experts = {format, 4, 128, 96, kInterleaved, {}}, .tokens = 20, .deviation = deviation});
  }
  return specs;
}

}  // namespace ridgeline::workloads
