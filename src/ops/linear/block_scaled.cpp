#include "ops/linear/block_scaled.h"

#include "ops/matmul/add_splits.h"
#include "ops/matmul/lowering.h"
#include "ops/matmul/operands.h"
#include "runtime/elements.h"

namespace ridgeline::ops::linear {

gpu::MappedTensor mapped(const TensorView& rows) {
  return {rows.data(), 1, {rows.shape()[1], rows.shape()[0], 1, 1}, {rows.strides()[0], 0, 0}};
}

matmul::Problem gemm_of(const Problem& problem) {
  return matmul::Lowering(problem.out, problem.x, problem.fp8()->values.transposed(), problem.epilogue)[0];
}

bool finishes(const matmul::Problem& gemm) {
  return is_half(gemm.out.dtype) && is_output_in_runs(gemm, 8) && gemm.epilogue.activation == Activation::none;
}

Objection why_not_block_scaled(const Problem& problem, const DeviceFacts& /*device*/) {
  if (!problem.x_scales || problem.k() == 0) return cannot("it takes two operands in fp8, and k > 0");
  for (const TensorView& rows : {problem.x, problem.fp8()->values}) {
    if (rows.dtype() != DType::e4m3 || rows.strides()[1] != 1 || !gpu::is_mappable(mapped(rows)))
      return cannot("it takes e4m3 that is contiguous along k, with rows that start on 16 bytes");
  }
  const matmul::Problem gemm = gemm_of(problem);
  if (std::max({gemm.m, gemm.n, gemm.k}) > 1 << 30 || split_stride(gemm) >= std::int64_t{1}
                                                                                << (finishes(gemm) ? 36 : 31)) {
    return cannot("it is too large");
  }
  return {};
}

}  // namespace ridgeline::ops::linear
