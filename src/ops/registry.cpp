#include "ops/registry.h"

#include "ops/attention/decode/kernels.h"
#include "ops/attention/kernels.h"
#include "ops/cross_entropy/kernels.h"
#include "ops/linear/kernels.h"
#include "ops/matmul/grouped/kernels.h"
#include "ops/matmul/kernels.h"
#include "ops/moe/kernels.h"
#include "ops/rows/kernels.h"

namespace ridgeline::ops {
namespace {

template <class Problem>
std::vector<KernelId> ids_of(const KernelTable<Problem>& table) {
  std::vector<KernelId> ids;
  for (const auto& kernel : table) ids.push_back(kernel.id);
  return ids;
}

}  // namespace

std::span<const OpInfo> all_ops() {
  static const std::vector<OpInfo> ops = [] {
    std::vector<OpInfo> all{{"matmul", "fp16, bf16, e4m3, e5m2, fp32, fp64, int8", ids_of(matmul::kernels())}};
    for (const rows::OpFacts& facts : rows::kOps)
      all.push_back({facts.name, "fp16, bf16, fp32", ids_of(rows::kernels(facts.op))});
    all.insert(all.end(),
               {{"grouped_matmul", "fp16, bf16, fp32", ids_of(matmul::grouped::kernels())},
                {"linear", "fp16, bf16, fp32 or fp8, times block-scaled fp8 or MXFP4", ids_of(linear::kernels())},
                {"cross_entropy", "fp16, bf16, fp32", ids_of(cross_entropy::kernels())},
                {"attention", "fp16, bf16, e4m3, e5m2", ids_of(attention::kernels())},
                {"attention_backward", "fp16, bf16", ids_of(attention::backward_kernels())},
                {"attention_decode", "fp16, bf16", ids_of(attention::decode::kernels())},
                {"moe", "bf16 or e4m3, times the same or MXFP4", ids_of(moe::kernels())}});
    return all;
  }();
  return ops;
}

}  // namespace ridgeline::ops
