
#include "harness/workloads/catalog.h"
#include "ops/matmul/grouped/check/workload.h"

namespace ridgeline::workloads {
namespace {

using enum DType;

// Each row goes to a random group, as under a balanced router. b lies as an expert's weight does.
std::unique_ptr<Workload> make_workload(const Case& which) {
  GroupedSpec spec{.sizes = std::vector<std::int64_t>(which.shape[3]),
                   .n = which.shape[1],
                   .k = which.shape[2],
                   .dtype = dtype_named(which.dtype).value_or(bf16),
                   .backward = which.op.ends_with("_backward"),
                   .of_groups = {.column_major = true}};
  for (std::int64_t row = 0; row < which.shape[0]; ++row) ++spec.sizes[scramble(row) % spec.sizes.size()];
  return std::make_unique<GroupedWorkload>(spec);
}

const char* why_not(const Case& which) {
  return which.shape[0] > 1 << 30 || which.shape[3] > 1 << 16 ? "it takes up to 2^30 rows in 65536 groups" : nullptr;
}

std::vector<GroupedSpec> edge_specs(bool quick) {
  constexpr Layout kTransposed{.column_major = true};
  std::vector<GroupedSpec> specs{
      {.sizes = {0, 300, 1, 0, 64, 17}, .spare_rows = 5, .n = 392, .k = 184, .bias = true, .of_groups = kTransposed}};
  if (quick) return specs;

  for (const DType dtype : {fp16, bf16, fp32}) {
    specs.insert(specs.end(), {{.sizes = {256, 128, 192, 513}, .n = 264, .k = 136, .dtype = dtype},
                               {.sizes = {3, 0, 2},
                                .spare_rows = 200,
                                .n = 8,
                                .k = 520,
                                .dtype = dtype,
                                .bias = true,
                                .of_groups = kTransposed},
                               {.sizes = {70, 9}, .n = 13, .k = 21, .dtype = dtype}});
  }
  for (const Layout& layout : {Layout{.padding = 8, .batch_padding = 8},
                               {.reversed = true},
                               kTransposed,
                               {.padding = 1, .misalignment = 1},
                               {.step = -1}})
    specs.push_back({.sizes = {40, 0, 88}, .n = 24, .k = 40, .bias = true, .of_rows = layout, .of_groups = layout});
  // Each of the narrower mainloops, in either order of b.
  for (const Layout& layout : {Layout{}, kTransposed})
    specs.push_back({.sizes = {129, 170, 200, 225, 530}, .n = 256, .k = 72, .of_groups = layout});
  // Several waves of tiles, and more groups than the block that lists them has threads.
  std::vector<std::int64_t> many(300);
  for (std::uint64_t group = 0; group < many.size(); ++group)
    many[group] = static_cast<std::int64_t>(scramble(group) % (group % 50 == 0 ? 900 : 9));
  specs.insert(specs.end(), {{.sizes = many, .n = 272, .k = 24, .bias = true},
                             {.sizes = many, .n = 24, .k = 400, .of_groups = kTransposed},
                             {.sizes = {0, 0}, .spare_rows = 20},
                             {.sizes = {0}},
                             {.sizes = {1}},
                             {.sizes = {4, 5}, .k = 0, .bias = true},
                             {.sizes = {4, 5}, .n = 0}});
  return specs;
}

std::vector<GroupedSpec> both_passes(bool quick) {
  std::vector<GroupedSpec> specs;
  for (const GroupedSpec& spec : edge_specs(quick)) {
    for (const bool backward : {false, true}) specs.emplace_back(spec).backward = backward;
  }
  return specs;
}

}  // namespace

void add_grouped_matmul(Catalog& catalog) {
  Suite suite{"matmul-grouped", "the products of Qwen3-30B-A3B's and gpt-oss-20b's experts in training", {}};
  for (const char* op : {"grouped_matmul", "grouped_matmul_backward"}) {
    catalog.benchmarks.push_back(
        {op, "grouped_matmul", "ROWSxNxKxGROUPS", {"fp16", "bf16", "fp32"}, make_workload, why_not});
    suite.series.push_back({op,
                            {{65536, 1536, 2048, 128}, {65536, 2048, 768, 128}, {16384, 5760, 2880, 32}},
                            {{96, 48, 32, 4}},
                            {"bf16"}});
  }
  catalog.suites.push_back(suite);
  catalog.edge_cases.push_back(edge_cases_of<GroupedWorkload>("grouped_matmul", both_passes));
}

}  // namespace ridgeline::workloads
