#include "harness/workloads/catalog.h"
#include "ops/rows/check/workload.h"

namespace ridgeline::workloads {
namespace {

void add_benchmark(Catalog& catalog, const std::string& name, RowOp op, bool train) {
  const auto make = [op, train](const Case& which) {
    const std::int64_t spare_pairs = which.has_option("partial") ? which.shape.back() / 4 : 0;
    return std::make_unique<RowsWorkload>(RowsSpec{.op = op,
                                                   .shape = Dims(which.shape),
                                                   .dtype = dtype_named(which.dtype).value(),
                                                   .train = train,
                                                   .residual = which.has_option("residual"),
                                                   .bias = op_name(op).starts_with("layer_norm"),
                                                   .weight_offset = which.has_option("weight_offset") ? 1.0F : 0,
                                                   .approximate = !which.has_option("exact"),
                                                   .interleaved = which.has_option("interleaved"),
                                                   .spare_pairs = spare_pairs,
                                                   .shared_angles = is_rope(op)});
  };
  Benchmark benchmark{
      name, std::string(op_name(op)), op == RowOp::add ? "N" : "ROWSxCOLUMNS", {"fp16", "bf16", "fp32"}, make};
  if (is_rope(op)) {
    benchmark.shape_form = "TOKENSxHEADSxDIM";
    benchmark.why_not = [](const Case& which) { return which.shape[2] % 2 == 0 ? nullptr : "DIM must be even"; };
  }
  catalog.benchmarks.push_back(benchmark);
}

Series series_of(const std::string& op) {
  Series series{.op = op,
                .shapes = {{32, 127}, {1024, 1024}, {512, 4097}, {16384, 4096}, {4, 32769}, {64, 131072}},
                .cpu_shapes = {{32, 127}, {128, 1024}, {4, 32769}},
                .dtypes = {"fp16", "fp32"}};
  if (op.starts_with("rms_norm")) {
    series.options = [](const std::string&) {
      return std::vector<Options>{{{"residual", false}}, {{"residual", true}}};
    };
  }
  return series;
}

}  // namespace

void add_rows(Catalog& catalog) {
  for (const ops::rows::OpFacts& facts : ops::rows::kOps) {
    const std::string name(facts.name);
    const RowOp op = facts.op;
    add_benchmark(catalog, name, op, false);
    if (name.ends_with("_backward") && !is_rope(op))
      add_benchmark(catalog, name.substr(0, name.rfind('_')) + "_train", op, true);
    catalog.edge_cases.push_back(edge_cases_of<RowsWorkload>(name, std::bind_front(rows_edge_specs, op)));
  }

  const Series add{"add", {{257}, {1 << 20}, {1 << 24}}, {{257}, {1 << 17}}, {"fp16", "fp32"}};
  catalog.suites.push_back({"rows",
                            "add, row_sum, softmax and rms_norm in fp16 and fp32, beside a copy of the same bytes",
                            {add, series_of("row_sum"), series_of("softmax"), series_of("rms_norm")},
                            true});
  catalog.suites.push_back({"rows-train",
                            "softmax and rms_norm, forward and backward",
                            {series_of("softmax_train"), series_of("rms_norm_train")}});

  Suite large{
      "rows-large", "softmax and rms_norm in bf16 on tensors far larger than L2, forward and with both passes", {}};
  for (const char* op : {"softmax", "rms_norm", "softmax_train", "rms_norm_train"})
    large.series.push_back({op, {{16384, 4096}, {8192, 16384}, {4096, 131072}}, {{64, 4096}}, {"bf16"}});
  catalog.suites.push_back(large);

  Suite families{"rows-families",
                 "the norms, gates and rotary embeddings of other families than Llama's, in bf16 at 16384 x 4096",
                 {}};
  const auto add_form = [&](const char* op, const char* option = nullptr) {
    const bool turns = std::string_view(op) == "rope";
    families.series.push_back({op,
                               {turns ? Shape{16384, 32, 128} : Shape{16384, 4096}},
                               {turns ? Shape{32, 8, 64} : Shape{64, 4096}},
                               {"bf16"}});
    if (option != nullptr)
      families.series.back().options = [=](const std::string&) { return std::vector<Options>{{{option, true}}}; };
  };
  for (const char* op : {"layer_norm", "layer_norm_backward", "geglu", "geglu_backward"}) add_form(op);
  for (const char* op : {"geglu", "geglu_backward"}) add_form(op, "exact");
  for (const char* op : {"rms_norm", "rms_norm_backward"}) add_form(op, "weight_offset");
  for (const char* option : {"interleaved", "partial"}) add_form("rope", option);
  catalog.suites.push_back(families);

  const std::vector<Shape> gates{{32, 14336}, {1024, 4097}, {8192, 14336}};
  catalog.suites.push_back({"rows-fused",
                            "swiglu and rope in bf16, at the sizes of Llama 3 8B and gpt-oss",
                            {{"swiglu", gates, {{32, 1024}}, {"bf16"}},
                             {"swiglu_train", gates, {{32, 1024}}, {"bf16"}},
                             {"rope", {{32, 64, 64}, {4096, 64, 64}, {8192, 32, 128}}, {{32, 8, 64}}, {"bf16"}}}});
}

}  // namespace ridgeline::workloads
