
#include "harness/workloads/catalog.h"
#include "ops/attention/check/spec.h"
#include "ops/attention/decode/check/workload.h"

namespace ridgeline::workloads {
namespace {

using enum DType;

std::unique_ptr<Workload> make_workload(const Case& which) {
  constexpr std::int64_t kPageSize = 16;
  return std::make_unique<DecodeWorkload>(DecodeSpec{.batch = which.shape[0],
                                                     .heads = which.shape[1],
                                                     .kv_heads = which.number("kv_heads").value_or(which.shape[1]),
                                                     .queries = which.number("queries").value_or(1),
                                                     .lengths = {which.shape[2]},
                                                     .dim = which.shape[3],
                                                     .dtype = dtype_named(which.dtype).value_or(bf16),
                                                     .page_size = which.has_option("paged") ? kPageSize : 0,
                                                     .window = which.number("window")});
}

Suite suite() {
  const auto options = [](const std::string&) {
    constexpr std::int64_t kKvHeads = 8;
    return std::vector<Options>{{{"kv_heads", kKvHeads}, {"paged", false}}, {{"kv_heads", kKvHeads}, {"paged", true}}};
  };
  return {"attention-decode",
          "one new token against 4096 to 32768 cached ones, contiguous and in shuffled pages of 16",
          {{.op = "attention_decode",
            .shapes = {{1, 32, 32768, 128}, {64, 32, 4096, 128}, {32, 64, 8192, 64}},
            .cpu_shapes = {{1, 32, 256, 128}, {2, 16, 512, 64}},
            .dtypes = {"bf16"},
            .options = options}}};
}

std::vector<DecodeSpec> edge_specs(bool quick) {
  std::vector<DecodeSpec> specs{{.batch = 5,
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

}  // namespace

void add_attention_decode(Catalog& catalog) {
  catalog.benchmarks.push_back({"attention_decode",
                                "attention_decode",
                                "BxHxSxD",
                                {"fp16", "bf16"},
                                make_workload,
                                why_not_attention,
                                true,
                                {{"queries", {}}, {"window", {}}}});
  catalog.suites.push_back(suite());
  catalog.edge_cases.push_back(edge_cases_of<DecodeWorkload>("attention_decode", edge_specs));
}

}  // namespace ridgeline::workloads
