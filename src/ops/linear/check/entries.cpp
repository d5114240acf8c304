#include <algorithm>

#include "harness/workloads/catalog.h"
#include "ops/linear/check/workload.h"

namespace ridgeline::workloads {
namespace {

using enum DType;
using Specs = std::vector<LinearSpec>;

constexpr const char* kBlockScaled = "e4m3-block";

// x's scales are column-major, as the peers need them.
std::unique_ptr<Workload> make_workload(const Case& which) {
  return std::make_unique<LinearWorkload>(LinearSpec{.m = which.shape[0],
                                                     .n = which.shape[1],
                                                     .k = which.shape[2],
                                                     .x = which.dtype == kBlockScaled ? e4m3 : bf16,
                                                     .mxfp4 = which.dtype == "mx4w",
                                                     .of_scales = {.column_major = true}});
}

const char* why_not(const Case& which) {
  return which.dtype == "mx4w" && which.shape[2] % 32 != 0 ? "MXFP4 needs a K that 32 divides" : nullptr;
}

// Each count of tokens that has its own tile, ragged blocks, and more steps than stages.
void add_few_tokens(Specs& specs, DType x, bool mxfp4) {
  for (const std::int64_t m : {1, 2, 7, 16, 17, 33, 64, 65})
    specs.push_back({m, 130 + (37 * m), 96 + (352 * (m % 9)), x, mxfp4, /*bias=*/m % 2 == 1});
  specs.insert(specs.end(),
               {{3, 4500, 4128, x, mxfp4}, {1, 1, 32, x, mxfp4}, {5, 9, 0, x, mxfp4, true}, {0, 8, 32, x, mxfp4}});
  for (const Layout& layout : {Layout{.padding = 16}, {.misalignment = 1}, {.column_major = true}, {.step = -1}}) {
    specs.push_back({.m = 3, .n = 140, .k = 160, .x = x, .mxfp4 = mxfp4, .bias = true, .of_rows = layout});
    specs.push_back({.m = 3, .n = 140, .k = 160, .x = x, .mxfp4 = mxfp4, .of_weight = layout});
  }
}

// On an H100 these have each tile, with pairs and without, several waves, and a split k.
void add_block_scaled(Specs& specs) {
  const std::vector<Shape> shapes{{2040, 4096, 1200},  {2100, 4232, 400}, {120, 16800, 272}, {260, 5120, 1296},
                                  {128, 8192, 1152},   {70, 7000, 144},   {129, 1024, 1168}, {5, 200, 9000 + 8},
                                  {1, 1, 16},          {4, 300, 100},     {4, 300, 0},       {2040, 4088, 4304},
                                  {1020, 4093, 14352}, {1000, 5112, 528}, {380, 7160, 656},  {370, 4088, 400},
                                  {100, 6104, 272}};
  for (std::size_t i = 0; const Shape& shape : shapes) {
    specs.push_back({.m = shape[0],
                     .n = shape[1],
                     .k = shape[2],
                     .x = e4m3,
                     .bias = i % 2 == 0,
                     .out = i % 3 == 0 ? fp16 : bf16,
                     .of_scales = {.column_major = i % 4 < 2}});
    ++i;
  }
  specs.push_back({.m = 70, .n = 263, .k = 400, .x = e4m3, .bias = true, .out = fp32, .activation = Activation::relu});
  specs.push_back({.m = 70, .n = 264, .k = 400, .x = e5m2});
  for (const Layout& layout : {Layout{.padding = 16}, {.misalignment = 1}, {.column_major = true}, {.reversed = true}})
    specs.push_back(
        {.m = 40, .n = 136, .k = 272, .x = e4m3, .of_rows = layout, .of_weight = layout, .of_scales = layout});
}

Specs edge_specs(bool quick) {
  Specs specs{{2, 200, 416, bf16, false, true}, {19, 200, 416, bf16, true, true}, {150, 264, 400, e4m3, false, true}};
  if (quick) return specs;
  for (const DType x : {fp16, bf16, fp32}) {
    for (const bool mxfp4 : {false, true}) add_few_tokens(specs, x, mxfp4);
  }
  for (const double mean_scale : {30.0, 126.0, 200.0})
    specs.push_back({.m = 4, .n = 150, .k = 1056, .mxfp4 = true, .mean_scale = mean_scale});
  specs.push_back({3, 150, 203});
  add_block_scaled(specs);
  return specs;
}

Series series_of(const char* op, std::vector<std::string> dtypes, const std::vector<std::int64_t>& tokens) {
  Series series{op, {}, {{tokens[0], 384, 256}}, std::move(dtypes)};
  for (const auto& [n, k] :
       {std::pair{6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}, {2048, 1024}, {5120, 2880}, {7168, 16384}}) {
    for (const std::int64_t m : tokens) series.shapes.push_back({m, n, k});
  }
  return series;
}

}  // namespace

void add_linear(Catalog& catalog) {
  Benchmark& matmul = *std::ranges::find(catalog.benchmarks, "matmul", &Benchmark::op);
  matmul.dtypes.emplace_back(kBlockScaled);
  matmul.make = [plain = matmul.make](const Case& which) {
    return which.dtype == kBlockScaled ? make_workload(which) : plain(which);
  };
  catalog.benchmarks.push_back({"linear", "linear", "MxNxK", {"fp8w", "mx4w"}, make_workload, why_not});
  catalog.suites.push_back(
      {"linear-quantised",
       "seven linear layers in block-scaled fp8, and at a few bf16 tokens with fp8 and MXFP4 weights",
       {series_of("matmul", {kBlockScaled}, {128, 1024, 4096}), series_of("linear", {"fp8w", "mx4w"}, {1, 16})}});
  catalog.edge_cases.push_back(edge_cases_of<LinearWorkload>("linear", edge_specs));
}

}  // namespace ridgeline::workloads
