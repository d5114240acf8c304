
#include "harness/workloads/catalog.h"
#include "ops/attention/check/spec.h"
#include "ops/attention/decode/check/workload.h"

namespace ridgeline::workloads {
namespace {

using enum DType;

// The dtype e4m3 is the cache's, under a bf16 q.
std::unique_ptr<Workload> make_workload(const Case& which) {
  const DType dtype = dtype_named(which.dtype).value();
  return std::make_unique<DecodeWorkload>(DecodeSpec{.batch = which.shape[0],
                                                     .heads = which.shape[1],
                                                     .kv_heads = which.number("kv_heads").value_or(which.shape[1]),
                                                     .queries = which.number("queries").value_or(1),
                                                     .lengths = {which.shape[2]},
                                                     .dim = which.shape[3],
                                                     .v_dim = which.number("v_dim").value_or(which.shape[3]),
                                                     .dtype = dtype == e4m3 ? bf16 : dtype,
                                                     .kv_dtype = dtype == e4m3 ? std::optional(e4m3) : std::nullopt,
                                                     .page_size = which.has_option("paged") ? kBenchmarkPageSize : 0,
                                                     .window = which.number("window"),
                                                     .score = {.softcap = which.number("softcap")}});
}

auto paged_and_not(Options options) {
  options["kv_heads"] = std::int64_t{8};
  std::vector<Options> both(2, options);
  both[0]["paged"] = false;
  both[1]["paged"] = true;
  return [both](const std::string&) { return both; };
}

Series decoding(const char* dtype) {
  return {.op = "attention_decode",
          .shapes = {{1, 32, 32768, 128}, {64, 32, 4096, 128}, {32, 64, 8192, 64}},
          .cpu_shapes = {{1, 32, 256, 128}, {2, 16, 512, 64}},
          .dtypes = {dtype},
          .options = paged_and_not({})};
}

// DeepSeek's: one KV head, whose keys end in 64 columns of RoPE that the values lack.
std::unique_ptr<Workload> make_latent(const Case& which) {
  return std::make_unique<DecodeWorkload>(DecodeSpec{.batch = which.shape[0],
                                                     .heads = which.shape[1],
                                                     .kv_heads = 1,
                                                     .queries = which.number("queries").value_or(1),
                                                     .lengths = {which.shape[2]},
                                                     .dim = 576,
                                                     .v_dim = 512,
                                                     .latent = true,
                                                     .dtype = dtype_named(which.dtype).value(),
                                                     .page_size = which.has_option("paged") ? kBenchmarkPageSize : 0});
}

Series latent() {
  return {.op = "attention_latent",
          .shapes = {{128, 16, 4096}},
          .cpu_shapes = {{2, 16, 64}},
          .dtypes = {"bf16"},
          .options = [](const std::string&) { return std::vector<Options>{{{"paged", false}}, {{"paged", true}}}; }};
}

Series prefill() {
  return {.op = "attention_packed",
          .shapes = {{8, 32, 8192 + 2048, 128}},
          .cpu_shapes = {{2, 16, 80, 64}},
          .dtypes = {"bf16"},
          .options = paged_and_not({{"causal", true}, {"queries", std::int64_t{2048}}}),
          .cpu_options = {{"queries", std::int64_t{16}}}};
}

}  // namespace

void add_attention_decode(Catalog& catalog) {
  catalog.benchmarks.push_back({"attention_decode",
                                "attention_decode",
                                "BxHxSxD",
                                {"fp16", "bf16", "e4m3"},
                                make_workload,
                                why_not_attention,
                                true,
                                {{"queries", {}}, {"window", {}}, {"softcap", {}}, {"v_dim", {}}}});
  catalog.benchmarks.push_back({"attention_latent",
                                "attention_decode",
                                "BxHxS",
                                {"fp16", "bf16"},
                                make_latent,
                                why_not_attention,
                                true,
                                {{"queries", {}}}});
  catalog.suites.push_back({"attention-decode",
                            "one new token against 4096 to 32768 cached ones, contiguous and in shuffled pages of 16",
                            {decoding("bf16")}});
  catalog.suites.push_back(
      {"attention-serving",
       "the same with an e4m3 cache, latent decoding, and a prefill of 8 x 2048 tokens after 8192, paged and not",
       {decoding("e4m3"), latent(), prefill()}});
  catalog.edge_cases.push_back(edge_cases_of<DecodeWorkload>("attention_decode", decode_edge_specs));
}

}  // namespace ridgeline::workloads
