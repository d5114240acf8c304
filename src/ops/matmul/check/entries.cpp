
#include <algorithm>
#include <cmath>

#include "harness/workloads/catalog.h"
#include "harness/workloads/values.h"
#include "ops/matmul/check/workload.h"

namespace ridgeline::workloads {
namespace {

const Options kColumnMajorB{{"b_order", "column"}};

std::unique_ptr<Workload> make_workload(const Case& which) {
  MatmulSpec spec = usual_matmul(which.shape[0], which.shape[1], which.shape[2], dtype_named(which.dtype).value());
  spec.a_layout.column_major = which.has_option("a_order", "column");
  spec.b_layout.column_major = which.has_option("b_order", "column");
  spec.gradients = which.op == "matmul_train";
  spec.allow_tf32 = which.has_option("tf32");
  if (which.has_option("fast_accumulation")) spec.accumulation = Accumulation::fast;
  return std::make_unique<MatmulWorkload>(spec);
}

std::vector<Options> usual_options(const std::string& dtype) {
  const auto fp8 = [](bool fast) { return Options{{"b_order", "column"}, {"fast_accumulation", fast}}; };
  if (dtype == "e4m3") return {fp8(false), fp8(true)};
  if (dtype == "e5m2") return {fp8(false)};
  if (dtype == "int8") return {kColumnMajorB};
  return {{{"b_order", "row"}}};
}

std::vector<Options> weight_options(const std::string& dtype) {
  std::vector<Options> all = usual_options(dtype);
  for (Options& options : all) options["b_order"] = "column";
  return all;
}

std::vector<Shape> squares(std::int64_t smallest, std::int64_t largest, std::int64_t step) {
  std::vector<Shape> shapes;
  for (std::int64_t side = smallest; side <= largest; side += step) shapes.push_back({side, side, side});
  return shapes;
}

Suite main_suite() {
  const Series forward{
      .op = "matmul",
      .shapes = {{127, 255, 65}, {512, 512, 512}, {1024, 1024, 1024}, {4096, 4096, 4096}, {16384, 1024, 1024}},
      .cpu_shapes = {{127, 255, 65}, {256, 256, 256}, {1024, 128, 128}},
      .dtypes = {"fp16", "bf16"},
      .options = usual_options};
  Series train = forward;
  train.op = "matmul_train";
  return {"matmul", "five shapes in fp16 and bf16, forward and with both gradients", {forward, train}, true};
}

Suite sweep_suite() {
  return {"matmul-sweep",
          "squares from 256 to 4096 in fp16 and fp8, with exact and fast accumulation",
          {{"matmul", squares(256, 4096, 128), squares(128, 384, 128), {"fp16", "e4m3", "e5m2"}, usual_options}}};
}

Suite awkward_suite() {
  const Series series{.op = "matmul",
                      .shapes = {{1, 4096, 4096},
                                 {16, 4096, 4096},
                                 {16, 28672, 4096},
                                 {128, 4096, 14336},
                                 {256, 256, 65536},
                                 {4095, 4097, 4099},
                                 {8192, 50257, 768}},
                      .cpu_shapes = {{1, 512, 512}, {16, 1792, 256}, {32, 32, 8192}, {255, 257, 259}},
                      .dtypes = {"bf16"},
                      .options = weight_options};
  return {"matmul-awkward", "skinny, deep and odd shapes in bf16, with B stored [N, K]", {series}};
}

Suite linear_suite() {
  Series series{"matmul", {}, {{1, 384, 256}, {16, 256, 896}, {64, 128, 64}}, {"bf16"}, weight_options};
  const std::vector<Shape> weights{{6144, 4096},  {4096, 4096}, {28672, 4096},
                                   {4096, 14336}, {2048, 1024}, {5120, 2880}};
  for (const Shape& weight : weights) {
    for (const std::int64_t tokens : {1, 16, 64, 256, 1024, 8192})
      series.shapes.push_back({tokens, weight[0], weight[1]});
  }
  return {"linear", "1 to 8192 tokens through six of the models' linear layers, in bf16", {series}};
}

std::vector<Options> every_mode(const std::string& dtype) {
  std::vector<Options> all = usual_options(dtype);
  if (dtype == "fp32") all.push_back({{"b_order", "row"}, {"tf32", true}});
  if (dtype == "fp16") all.push_back({{"b_order", "row"}, {"fast_accumulation", true}});
  if (dtype == "int8") all.push_back({{"b_order", "row"}});
  return all;
}

Suite precisions_suite() {
  const Series series{.op = "matmul",
                      .shapes = {{8192, 8192, 8192}},
                      .cpu_shapes = {{256, 256, 256}},
                      .dtypes = {"fp64", "fp32", "fp16", "bf16", "e4m3", "int8"},
                      .options = every_mode};
  return {"matmul-precisions", "one large square in every precision, and int8 with B in each order", {series}};
}

// A series for each pair of operand orders. Every other shape has its sides rounded to multiples of 8.
std::vector<Series> random_series(std::uint64_t seed) {
  constexpr int kShapes = 200;
  constexpr double kLongest = 16384;
  constexpr std::int64_t kMostProductsOnCpu = 1 << 22;
  std::vector<Series> all;
  for (const char* a_order : {"row", "column"}) {
    for (const char* b_order : {"row", "column"}) {
      const Options orders{{"a_order", a_order}, {"b_order", b_order}};
      all.push_back({"matmul", {}, {}, {"bf16"}, [orders](const std::string&) { return std::vector{orders}; }});
    }
  }
  auto next = [counter = scramble(seed)]() mutable { return scramble(counter++); };
  for (int count = 0; count < kShapes;) {
    Shape shape(3);
    for (std::int64_t& side : shape) {
      const double length = std::pow(kLongest, static_cast<double>(next() >> 11U) / 0x1p53);
      side = count % 2 == 0 ? std::llround(length) : 8 * std::max(std::llround(length / 8), 1LL);
    }
    Series& series = all[next() % all.size()];
    if (std::ranges::count(series.shapes, shape) > 0) continue;
    series.shapes.push_back(shape);
    if (shape[0] * shape[1] * shape[2] <= kMostProductsOnCpu) series.cpu_shapes.push_back(shape);
    ++count;
  }
  return all;
}

Suite random_suite() {
  return {.name = "matmul-random",
          .summary = "200 shapes in bf16, with sides log-uniform from 1 to 16384 and random operand orders",
          .series = random_series(1),
          .draw = random_series};
}

}  // namespace

void add_matmul(Catalog& catalog) {
  catalog.benchmarks.push_back(
      {"matmul", "matmul", "MxNxK", {"fp16", "bf16", "e4m3", "e5m2", "fp32", "fp64", "int8"}, make_workload});
  catalog.benchmarks.push_back({"matmul_train", "matmul", "MxNxK", {"fp16", "bf16", "fp32", "fp64"}, make_workload});
  catalog.suites.insert(catalog.suites.end(), {main_suite(), sweep_suite(), awkward_suite(), precisions_suite(),
                                               random_suite(), linear_suite()});
  catalog.edge_cases.push_back(edge_cases_of<MatmulWorkload>("matmul", matmul_edge_specs));
}

}  // namespace ridgeline::workloads
