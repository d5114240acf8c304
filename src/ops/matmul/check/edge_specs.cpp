#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "ops/matmul/check/workload.h"

namespace ridgeline::workloads {
namespace {

using enum DType;
using Specs = std::vector<MatmulSpec>;

struct Extents {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
};

// Every line is a multiple of 16 bytes, yet no extent is a multiple of a tile.
constexpr Extents kSeveralTiles{272, 432, 656};
constexpr Extents kAligned{144, 80, 176};
constexpr Extents kOdd{127, 255, 65};

constexpr std::array kOutDTypes{fp16, bf16, fp32};
constexpr std::array kActivations{Activation::none, Activation::relu, Activation::leaky_relu, Activation::gelu,
                                  Activation::silu};

// Options that are not crossed with each other take turns.
template <class Choices>
auto turn_of(const Choices& choices, const Specs& specs) {
  return choices[specs.size() % choices.size()];
}

MatmulSpec usual(const Extents& extents, DType dtype) { return usual_matmul(extents.m, extents.n, extents.k, dtype); }

MatmulSpec with_epilogue(MatmulSpec spec, Activation activation) {
  if (spec.out == int32) spec.out = bf16;
  spec.bias = spec.out;
  spec.activation = activation;
  if (size_of(spec.a) == 1) spec.scale_a = spec.scale_b = Scaling::per_line;
  return spec;
}

MatmulSpec with_orders(MatmulSpec spec, bool a_column_major, bool b_column_major) {
  spec.a_layout.column_major = a_column_major;
  spec.b_layout.column_major = b_column_major;
  return spec;
}

MatmulSpec with_out(MatmulSpec spec, DType out) {
  spec.out = out;
  return spec;
}

MatmulSpec with_fast_sums(MatmulSpec spec) {
  spec.accumulation = Accumulation::fast;
  return spec;
}

MatmulSpec with_tf32(MatmulSpec spec) {
  spec.allow_tf32 = true;
  return spec;
}

// One of each precision that the other lists leave out, or only pass through.
Specs rarer_precisions(const Extents& extents) {
  return {usual(extents, fp64), with_tf32(usual(extents, fp32)), with_fast_sums(usual(extents, fp16)),
          with_epilogue(usual(extents, int8), Activation::none)};
}

void add_dtypes_and_orders(Specs& specs) {
  const auto add_orders = [&](MatmulSpec spec) {
    const bool keeps_out =
        spec.out == int32 || spec.out == fp64 || (spec.a == fp16 && spec.accumulation == Accumulation::fast);
    for (const unsigned orders : {0U, 1U, 2U, 3U}) {
      if (!keeps_out) spec.out = turn_of(kOutDTypes, specs);
      specs.push_back(with_orders(spec, (orders & 1U) != 0, (orders & 2U) != 0));
    }
  };
  for (const Extents& extents : {kSeveralTiles, kOdd}) std::ranges::for_each(rarer_precisions(extents), add_orders);
  add_orders(usual({1400, 1700, 40}, fp64));  // more than a wave of the largest tiles
  // Nearly a wave of whole tiles and more than one turn of the pipeline: all in pairs, with a line left over, and in
  // none.
  for (const Extents& extents : {Extents{1400, 1200, 120}, Extents{1200, 1400, 120}, Extents{1300, 1300, 120}}) {
    add_orders(usual(extents, fp64));
  }
  for (const DType dtype : {fp16, bf16, fp32, int8}) {
    add_orders(usual(kSeveralTiles, dtype));
    add_orders(usual(kOdd, dtype));
  }
  for (const auto& [a, b] : {std::pair{e4m3, e4m3}, {e5m2, e5m2}, {e4m3, e5m2}, {e5m2, e4m3}}) {
    MatmulSpec spec = usual(kSeveralTiles, a);
    spec.b = b;
    add_orders(spec);
    specs.push_back(with_fast_sums(spec));
  }
  add_orders(with_fast_sums(usual(kOdd, e4m3)));
}

void add_shapes(Specs& specs) {
  constexpr auto kShapes = std::to_array<Extents>(
      {{0, 8, 8},       {8, 0, 8},       {3, 5, 0},      {130, 264, 0},   {1, 1, 1},       {1, 1, 300},
       {1, 520, 272},   {264, 1, 144},   {70, 90, 1},    {2, 3, 5},       {8, 64, 64},     {16, 16, 16},
       {63, 65, 31},    {64, 64, 64},    {65, 63, 33},   {128, 128, 128}, {129, 136, 144}, {255, 257, 127},
       {256, 256, 256}, {257, 209, 129}, {17, 1031, 48}, {1031, 24, 80},  {512, 624, 32}});
  for (const Extents& extents : kShapes) {
    specs.push_back(usual(extents, fp16));
    specs.push_back(with_epilogue(with_orders(usual(extents, bf16), false, true), Activation::none));
    specs.push_back(usual(extents, e4m3));
    specs.push_back(usual(extents, turn_of(std::array{fp32, int8, e5m2}, specs)));
    specs.push_back(turn_of(rarer_precisions(extents), specs));
  }
  for (const DType dtype : {fp32, fp64, int8}) specs.push_back(usual({3, 5, 0}, dtype));
}

void add_layouts(Specs& specs) {
  const std::array<Layout, 10> layouts{{{.padding = 16},
                                        {.padding = 3},
                                        {.misalignment = 1},
                                        {.reversed = true},
                                        {.step = 2},
                                        {.step = -1},
                                        {.column_major = true},
                                        {.column_major = true, .padding = 16},
                                        {.column_major = true, .padding = 1, .misalignment = 3},
                                        {.column_major = true, .step = -3, .reversed = true}}};
  for (const Layout& layout : layouts) {
    for (const auto member : {&MatmulSpec::a_layout, &MatmulSpec::b_layout, &MatmulSpec::out_layout}) {
      for (const DType dtype : {fp16, turn_of(std::array{e4m3, bf16, fp32, e5m2, int8}, specs)}) {
        specs.push_back(usual(kAligned, dtype));
        specs.back().*member = layout;
      }
      specs.push_back(turn_of(rarer_precisions(kAligned), specs));
      specs.back().*member = layout;
    }
  }
  // Lines that start aligned and end short of the alignment; then one line that stands for all.
  specs.push_back({.m = 131,
                   .n = 77,
                   .k = 93,
                   .a_layout = {.padding = 3},
                   .b_layout = {.padding = 3},
                   .out_layout = {.padding = 3}});
  specs.push_back({.m = 72, .n = 40, .k = 48, .a_layout = {.strides = {0, 1}}, .b_layout = {.strides = {1, 0}}});
}

void add_epilogues(Specs& specs) {
  for (const Activation activation : kActivations) {
    for (const DType dtype : {fp16, e4m3, fp32}) {
      for (const Extents& extents : {kAligned, kOdd}) {
        const bool transposed = (specs.size() / 3) % 2 == 0;
        MatmulSpec spec = with_epilogue(usual(extents, dtype), activation);
        spec.out = turn_of(kOutDTypes, specs);
        spec.bias = kOutDTypes[(specs.size() / 4) % kOutDTypes.size()];
        spec.out_layout.column_major = transposed;
        specs.push_back(spec);
      }
    }
  }
  for (const Scaling scale_a : {Scaling::none, Scaling::per_tensor, Scaling::per_line}) {
    for (const Scaling scale_b : {Scaling::none, Scaling::per_tensor, Scaling::per_line}) {
      MatmulSpec spec = usual(kAligned, turn_of(std::array{e4m3, bf16}, specs));
      spec.scale_a = scale_a;
      spec.scale_b = scale_b;
      specs.push_back(spec);
    }
  }
  specs.push_back(with_epilogue(usual(kOdd, fp64), Activation::none));
  specs.push_back(with_epilogue(usual(kAligned, int8), Activation::gelu));
  specs.push_back(with_epilogue(with_tf32(usual(kAligned, fp32)), Activation::silu));
  specs.push_back(with_epilogue(with_fast_sums(usual(kAligned, fp16)), Activation::relu));
  specs.push_back({.m = 144, .n = 80, .k = 16, .activation = Activation::gelu});
  for (const Layout& layout : {Layout{.step = -2}, Layout{.misalignment = 1}}) {
    specs.push_back(with_fast_sums(with_epilogue(usual(kAligned, e4m3), Activation::silu)));
    specs.back().vector_layout = layout;
  }
}

MatmulSpec with_batches(MatmulSpec spec, const Dims& a, const Dims& b, std::int64_t padding = 0) {
  spec.a_batch = a;
  spec.b_batch = b;
  spec.a_layout.batch_padding = spec.b_layout.batch_padding = spec.out_layout.batch_padding = padding;
  return spec;
}

void add_batches(Specs& specs) {
  const std::array<std::pair<Dims, Dims>, 6> batches{
      {{{3}, {3}}, {{3}, {}}, {{}, {3}}, {{2, 1}, {1, 3}}, {{2, 1, 2}, {1, 3, 1}}, {{0}, {1}}}};
  for (const auto& [a, b] : batches) {
    specs.push_back(with_batches(usual(kAligned, fp16), a, b));
    specs.push_back(with_batches(usual({33, 47, 21}, turn_of(std::array{bf16, fp32, int8}, specs)), a, b));
    specs.push_back(with_batches(with_epilogue(usual(kAligned, e4m3), Activation::relu), a, b));
    specs.back().batched_vectors = true;
  }
  for (const std::int64_t padding : {16, 1}) {
    specs.push_back(with_batches(with_orders(usual(kAligned, bf16), true, true), {2, 3, 2}, {2, 3, 2}, padding));
  }
  for (const MatmulSpec& spec : rarer_precisions(kAligned)) specs.push_back(with_batches(spec, {2, 1}, {1, 3}));
  specs.push_back(with_batches(usual({1, 72, 64}, fp16), {5}, {}));
  specs.push_back(with_batches(usual({24, 40, 32}, fp16), {300}, {300}));
  specs.push_back(with_batches(with_epilogue(usual({2, 1, 0}, fp32), Activation::none), {2}, {2}));
}

// More tiles than a card has room for at once, and sums that go many times round a pipeline.
void add_large(Specs& specs) {
  specs.push_back(usual({2200, 4360, 200}, fp16));
  specs.push_back(with_epilogue(usual({2192, 4368, 272}, e4m3), Activation::relu));
  specs.push_back(with_fast_sums(with_out(usual({2320, 2064, 144}, e4m3), fp32)));
  for (const DType dtype : {fp16, fp32, int8}) specs.push_back(usual({136, 264, 8200}, dtype));
  specs.push_back(
      with_epilogue(with_out(with_orders(usual({136, 264, 8200}, bf16), true, true), fp32), Activation::gelu));
  specs.push_back(with_out(usual({136, 264, 8208}, e4m3), fp32));
  specs.push_back(with_fast_sums(usual({136, 264, 8192}, e4m3)));
  for (const Extents& extents : {Extents{2320, 2064, 144}, Extents{136, 264, 8192}}) {
    std::ranges::copy(rarer_precisions(extents), std::back_inserter(specs));
  }
}

// A short k, with rows of the output that start anywhere in a sector.
void add_shallow(Specs& specs) {
  for (const Extents& extents : {Extents{300, 8, 1}, {9, 141, 16}, {520, 277, 23}, {257, 136, 40}, {130, 400, 64}}) {
    for (const Layout& layout :
         {Layout{}, {.padding = 3, .misalignment = 5}, {.reversed = true}, {.column_major = true}}) {
      MatmulSpec spec = usual(extents, specs.size() % 3 == 0 ? fp16 : bf16);
      spec.a_layout = spec.b_layout = spec.out_layout = layout;
      specs.push_back(spec);
    }
    specs.push_back(with_batches(with_orders(usual(extents, bf16), false, true), {2, 1}, {1, 3}, 8 + (extents.k % 2)));
  }
  specs.push_back({.m = 72, .n = 43, .k = 24, .a_layout = {.step = -2}, .b_layout = {.strides = {0, 1}}});
}

// The int8 values mostly saturate, so their sums pass 2^31.
void add_long_sums_of_one_sign(Specs& specs) {
  for (MatmulSpec spec : {with_out(usual({24, 40, 16384}, bf16), fp32), with_out(usual({24, 40, 140000}, int8), fp32),
                          with_epilogue(with_out(usual({3, 17, 300001}, int8), fp32), Activation::relu)}) {
    spec.mean = 8;
    specs.push_back(spec);
  }
}

MatmulSpec linear(const Extents& extents, DType dtype) { return with_orders(usual(extents, dtype), false, true); }

// A few tokens: rows that end inside a unit, and columns that end inside a step.
void add_linear_layers(Specs& specs) {
  for (const std::int64_t tokens : {1, 2, 3, 7, 8, 17, 32, 33, 64}) {
    for (const auto& [rows, columns] : {std::pair{1, 8}, {37, 72}, {130, 2888}, {4500, 520}, {40, 30000}}) {
      MatmulSpec spec = linear({tokens, rows, columns}, turn_of(std::array{fp16, bf16}, specs));
      if (specs.size() % 3 != 0) spec.bias = kOutDTypes[specs.size() / 3 % kOutDTypes.size()];
      spec.a_layout.padding = spec.b_layout.padding = tokens % 2 * 8;
      spec.out_layout.padding = spec.out_layout.misalignment = tokens % 3;
      specs.push_back(spec);
    }
  }
  specs.push_back(linear({3, 70000, 64}, bf16));  // several groups of units in a block
  specs.push_back(linear({30, 20000, 64}, fp16));
}

Specs quick_specs() {
  MatmulSpec strided = with_epilogue(usual({65, 47, 33}, bf16), Activation::silu);
  strided.a_layout = {.step = -2};
  strided.out_layout = {.column_major = true, .padding = 3, .misalignment = 1};
  return {usual({272, 264, 328}, fp16),
          usual(kOdd, fp16),
          usual({141, 77, 19}, bf16),
          with_batches(with_out(with_orders(usual(kAligned, bf16), true, true), fp32), {2}, {2}),
          with_epilogue(usual(kAligned, e4m3), Activation::gelu),
          with_fast_sums(usual(kAligned, e5m2)),
          strided,
          with_epilogue(linear({3, 70, 712}, bf16), Activation::none),
          linear({19, 41, 136}, fp16),
          usual(kOdd, fp32),
          usual(kOdd, int8),
          usual(kOdd, fp64),
          with_tf32(usual(kAligned, fp32)),
          with_fast_sums(usual(kAligned, fp16)),
          with_epilogue(usual({3, 5, 0}, fp16), Activation::none)};
}

}  // namespace

std::vector<MatmulSpec> matmul_edge_specs(bool quick) {
  Specs specs = quick_specs();
  if (quick) return specs;
  for (const auto add : {add_shapes, add_dtypes_and_orders, add_layouts, add_epilogues, add_batches, add_large,
                         add_shallow, add_long_sums_of_one_sign, add_linear_layers})
    add(specs);
  return specs;
}

}  // namespace ridgeline::workloads
