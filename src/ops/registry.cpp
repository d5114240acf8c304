#include "ops/registry.h"

#include "ops/attention/decode/kernels.h"
#include "ops/attention/kernels.h"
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

OpInfo row_op(rows::Op op) { return {op_name(op), "fp16, bf16, fp32", ids_of(rows::kernels(op))}; }

}  // namespace

std::span<const OpInfo> all_ops() {
  static const std::vector<OpInfo> ops{
      {"matmul", "fp16, bf16, e4m3, e5m2, fp32, fp64, int8", ids_of(matmul::kernels())},
      row_op(rows::Op::add),
      row_op(rows::Op::swiglu),
      row_op(rows::Op::swiglu_backward),
      row_op(rows::Op::rope),
      row_op(rows::Op::rope_backward),
      row_op(rows::Op::row_sum),
      row_op(rows::Op::softmax),
      row_op(rows::Op::softmax_backward),
      row_op(rows::Op::rms_norm),
      row_op(rows::Op::rms_norm_backward),
      {"attention", "fp16, bf16, e4m3, e5m2", ids_of(attention::kernels())},
      {"attention_backward", "fp16, bf16", ids_of(attention::backward_kernels())},
      {"attention_decode", "fp16, bf16", ids_of(attention::decode::kernels())},
      {"moe", "bf16 or e4m3, times the same or MXFP4", ids_of(moe::kernels())},
  };
  return ops;
}

}  // namespace ridgeline::ops
