#include <limits>

#include "harness/workloads/catalog.h"
#include "ops/attention/check/edge_specs.h"
#include "ops/attention/check/workload.h"

namespace ridgeline::workloads {
namespace {

// Their tensors are stored as models store them.
constexpr const char* kModelsSuite = "attention-models";
constexpr const char* kScoresSuite = "attention-scores";

AttentionSpec spec_of(const Case& which, AttentionPass pass) {
  return {.batch = which.shape[0],
          .heads = which.shape[1],
          .kv_heads = which.number("kv_heads").value_or(which.shape[1]),
          .queries = which.number("queries").value_or(which.shape[2]),
          .keys = which.shape[2],
          .dim = which.shape[3],
          .v_dim = which.number("v_dim").value_or(which.shape[3]),
          .dtype = dtype_named(which.dtype).value(),
          .causal = which.has_option("causal"),
          .window = which.number("window"),
          .score = {.softcap = which.number("softcap")},
          .heads_inside = which.suite == kModelsSuite || which.suite == kScoresSuite,
          .spare_heads = 0,
          .pass = pass,
          .deterministic = which.has_option("deterministic")};
}

std::map<std::string, Options> settings() {
  return {{"kv_heads", {}}, {"queries", {}}, {"window", {{"causal", true}}}, {"softcap", {}}, {"v_dim", {}}};
}

Benchmark benchmark_of(const char* op, AttentionPass pass) {
  const auto make = [pass](const Case& which) { return std::make_unique<AttentionWorkload>(spec_of(which, pass)); };
  Benchmark benchmark{op, "attention_backward", "BxHxSxD", {"fp16", "bf16"}, make, why_not_attention};
  benchmark.settings = settings();
  if (pass == AttentionPass::forward) {
    benchmark.table = "attention";
    benchmark.dtypes.insert(benchmark.dtypes.end(), {"e4m3", "e5m2"});
  }
  return benchmark;
}

Benchmark packed_benchmark() {
  const auto make = [](const Case& which) {
    AttentionSpec spec = spec_of(which, AttentionPass::forward);
    spec.page_size = which.has_option("paged") ? kBenchmarkPageSize : 0;
    spec.heads_inside = true;  // so that pages hold their tokens as the packed tensors do
    const auto each = [&](std::int64_t length) { return std::vector(spec.batch, static_cast<int>(length)); };
    return std::make_unique<AttentionWorkload>(with_lengths(spec, each(spec.queries), each(spec.keys)));
  };
  const auto why_not = [](const Case& which) {
    const bool fits = which.shape[2] <= std::numeric_limits<int>::max() / which.shape[0];
    return fits ? why_not_attention(which) : "its offsets must fit int32";
  };
  return {"attention_packed", "attention", "BxHxSxD", {"fp16", "bf16"}, make, why_not, true, settings()};
}

// Each length is `growth` times the one before.
Series series_of(const char* op, std::int64_t growth, const std::vector<std::string>& dtypes,
                 const std::vector<Options>& options) {
  Series series{.op = op,
                .shapes = {},
                .cpu_shapes = {{1, 2, 64, 64}, {1, 1, 128, 128}},
                .dtypes = dtypes,
                .options = [options](const std::string&) { return options; }};
  for (const std::int64_t dim : {64, 128}) {
    for (std::int64_t length = 1024; length <= 16384; length *= growth)
      series.shapes.push_back({4, 2048 / dim, length, dim});
  }
  return series;
}

Series as_in_models(const char* op, const std::vector<Options>& masks) {
  Series series = series_of(op, 2, {"bf16"}, masks);
  series.shapes.clear();
  for (const std::int64_t dim : {64, 128, 256}) {
    for (const std::int64_t length : {1024, 4096, 16384})
      series.shapes.push_back({32768 / length, 2048 / dim, length, dim});
  }
  return series;
}

// DeepSeek's heads.
Series with_narrow_values(const char* op, std::vector<Options> masks) {
  for (Options& options : masks) options["v_dim"] = std::int64_t{128};
  Series series = series_of(op, 2, {"bf16"}, masks);
  series.shapes = {{32, 16, 1024, 192}, {8, 16, 4096, 192}, {2, 16, 16384, 192}};
  series.cpu_shapes = {{1, 2, 64, 192}};
  return series;
}

// The cap and the windows are Gemma's.
Series with_each_score(const char* op) {
  const auto causal_with = [](const char* name, std::int64_t value) {
    return Options{{"causal", true}, {name, value}};
  };
  Series series = series_of(
      op, 2, {"bf16"},
      {{{"causal", true}}, causal_with("softcap", 50), causal_with("window", 4096), causal_with("window", 1024)});
  series.shapes = {{2, 32, 16384, 64}, {2, 16, 16384, 128}, {2, 8, 16384, 256}};
  return series;
}

}  // namespace

const char* why_not_attention(const Case& which) {
  if (which.shape[1] % which.number("kv_heads").value_or(1) != 0) return "the KV heads must divide its heads";
  return which.number("queries").value_or(0) > which.shape[2] ? "it has fewer keys than queries" : nullptr;
}

void add_attention(Catalog& catalog) {
  using enum AttentionPass;
  catalog.benchmarks.insert(catalog.benchmarks.end(),
                            {benchmark_of("attention", forward), benchmark_of("attention_train", train),
                             benchmark_of("attention_backward", backward), packed_benchmark()});

  const std::vector<Options> masks{{{"causal", false}}, {{"causal", true}}};
  std::vector<Options> masks_and_modes;
  for (Options options : masks) {
    for (const bool deterministic : {false, true}) {
      options["deterministic"] = deterministic;
      masks_and_modes.push_back(options);
    }
  }
  catalog.suites.insert(catalog.suites.end(),
                        {{"attention",
                          "batch 4, head dims 64 and 128, lengths 1024 to 16384, causal and not",
                          {series_of("attention", 2, {"fp16", "e4m3"}, masks)}},
                         {"attention-train",
                          "the same in fp16, forward and backward",
                          {series_of("attention_train", 2, {"fp16"}, masks)}},
                         {"attention-backward",
                          "the backward pass alone, deterministic and not",
                          {series_of("attention_backward", 4, {"fp16"}, masks_and_modes)}},
                         {kModelsSuite,
                          "32768 tokens in bf16 at head dims 64 to 256, forward and with both passes",
                          {as_in_models("attention", masks), with_narrow_values("attention", masks),
                           as_in_models("attention_train", masks), with_narrow_values("attention_train", masks)}},
                         {kScoresSuite,
                          "what a soft cap or a window costs, forward and with both passes",
                          {with_each_score("attention"), with_each_score("attention_train")}}});
  for (const auto& [table, pass] : {std::pair{"attention", forward}, {"attention_backward", backward}})
    catalog.edge_cases.push_back(edge_cases_of<AttentionWorkload>(table, std::bind_front(attention_edge_specs, pass)));
}

}  // namespace ridgeline::workloads
