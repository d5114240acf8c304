#include "harness/workloads/catalog.h"

#include <algorithm>

#include "ops/cross_entropy/check/workload.h"

namespace ridgeline::workloads {
namespace {

using enum DType;

std::unique_ptr<Workload> make_workload(const Case& which) {
  constexpr std::int64_t kDistinctTokens = 37;  // whose shuffles fill 8192 rows at the usual sizes
  LossSpec spec{.tokens = {which.shape[0]},
                .classes = which.shape.back(),
                .dtype = dtype_named(which.dtype).value_or(bf16),
                .averaged = true};
  if (which.shape.size() == 3) {
    spec.widths = {which.shape[1]};
    spec.distinct_tokens = std::min(kDistinctTokens, which.shape[0]);
  }
  return std::make_unique<LossWorkload>(spec);
}

constexpr CrossEntropyOptions kEveryOption{.ignore_index = 3, .label_smoothing = 0.1F, .softcap = 5, .z_loss = 0.01F};

std::vector<LossSpec> edge_specs(bool quick) {
  std::vector<LossSpec> specs{
      {.tokens = {2, 5}, .classes = 1001, .options = kEveryOption, .deviation = 3},
      {.tokens = {6}, .classes = 40000, .dtype = fp32, .deviation = 3},
      {.tokens = {70}, .classes = 333, .widths = {72, 8}, .bias = true, .scratch_bytes = 20000}};
  if (quick) return specs;

  for (const DType dtype : {fp16, bf16, fp32}) {
    for (const std::int64_t classes : {1, 2, 7, 8, 255, 4099, 50257, 262144})
      specs.push_back({.tokens = {9}, .classes = classes, .dtype = dtype, .deviation = 4});
    specs.insert(specs.end(), {{.tokens = {7},
                                .classes = 9000,
                                .dtype = dtype,
                                .options = {.label_smoothing = 0.2F},
                                .mean = 1000,
                                .deviation = 8},
                               {.tokens = {50},
                                .classes = 200,
                                .widths = {40},
                                .dtype = dtype,
                                .options = kEveryOption,
                                .bias = true,
                                .scratch_bytes = 0},
                               {.tokens = {24},
                                .classes = 33000,
                                .widths = {16, 8},
                                .dtype = dtype,
                                .frozen = true,
                                .scratch_bytes = 1 << 20}});
  }
  for (const Layout& layout : {Layout{.padding = 8, .batch_padding = 8},
                               {.reversed = true},
                               {.column_major = true},
                               {.padding = 1, .misalignment = 1},
                               {.step = -1}}) {
    for (const std::int64_t classes : {3000, 3001})
      specs.push_back({.tokens = {2, 3, 2}, .classes = classes, .layout = layout, .deviation = 3});
    specs.push_back({.tokens = {40}, .classes = 136, .widths = {24}, .layout = layout, .scratch_bytes = 8000});
  }
  specs.insert(specs.end(),
               {{.tokens = {}, .classes = 5},
                {.tokens = {3, 0}, .classes = 5},
                {.tokens = {0}, .classes = 5, .widths = {8}, .bias = true},
                {.tokens = {6}, .classes = 5, .widths = {0}, .bias = true},
                {.tokens = {70000}, .classes = 3},  // more than there are blocks
                // The weight's gradient is added up over several waves of ragged tiles.
                {.tokens = {200}, .classes = 20001, .widths = {328}, .scratch_bytes = 3 << 20, .distinct_tokens = 13},
                {.tokens = {90}, .classes = 144, .widths = {48, 16}, .distinct_tokens = 5}});
  return specs;
}

}  // namespace

void add_cross_entropy(Catalog& catalog) {
  const std::vector<std::string> dtypes{"bf16", "fp32"};  // in fp16 a mean's gradients underflow without a loss scale
  catalog.benchmarks.push_back({"cross_entropy_train", "cross_entropy", "TOKENSxCLASSES", dtypes, make_workload});
  catalog.benchmarks.push_back(
      {"linear_cross_entropy_train", "cross_entropy", "TOKENSxWIDTHxCLASSES", dtypes, make_workload});
  catalog.suites.push_back(
      {"train-ops",
       "the mean cross-entropy from logits and from Llama 3 8B's head, and Qwen3-30B-A3B's MoE layer, with gradients",
       {{"cross_entropy_train", {{8192, 128256}}, {{64, 4096}}, {"bf16"}},
        {"linear_cross_entropy_train", {{8192, 4096, 128256}}, {{64, 64, 1024}}, {"bf16"}}}});
  catalog.edge_cases.push_back(edge_cases_of<LossWorkload>("cross_entropy", edge_specs));
}

}  // namespace ridgeline::workloads
