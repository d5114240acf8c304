#include "ops/linear/sm90/launch.h"

#include "ops/matmul/add_splits.h"
#include "ops/matmul/lowering.h"
#include "ops/matmul/operands.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/scratch.h"
#include "runtime/cuda/tensor_map.h"
#include "runtime/elements.h"

namespace ridgeline::ops::linear::sm90 {
namespace {

gpu::MappedTensor mapped(const TensorView& rows) {
  return {rows.data(), 1, {rows.shape()[1], rows.shape()[0], 1, 1}, {rows.strides()[0], 0, 0}};
}

matmul::Problem gemm_of(const Problem& problem) {
  return matmul::Lowering(problem.out, problem.x, problem.fp8()->values.transposed(), problem.epilogue)[0];
}

// Otherwise the kernel that adds up splits does.
bool finishes(const matmul::Problem& gemm) {
  return is_half(gemm.out.dtype) && is_output_in_runs(gemm, 8) && gemm.epilogue.activation == Activation::none;
}

}  // namespace

Objection why_not(const Problem& problem, const DeviceFacts& /*device*/) {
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

void run(const Problem& problem, const Call& call) {
  const matmul::Problem gemm = gemm_of(problem);
  const Shape shape{gemm.m, gemm.n, ceil_div(gemm.k, kBlock), !call.context.batch_invariant};
  const Plan plan = plan_for(shape, call.device);
  const Tile& tile = kTiles[plan.tile];
  call.note("(tile ", tile.rows, 'x', tile.columns, plan.blocks > 1 ? ", pairs share x" : "",
            plan.splits > 1 ? concat(", k in ", plan.splits, " parts)") : ")");
  const bool is_direct = plan.splits == 1 && finishes(gemm);
  float* sums = nullptr;
  const gpu::Scratch scratch(call.context, {{sums, is_direct ? 0 : plan.splits * split_stride(gemm)}});
  // Rows that x lacks are left unloaded, which is quicker than zeros.
  const auto x_lines = static_cast<int>(std::min<std::int64_t>(tile.rows / plan.blocks, gemm.m));
  const Parameters parameters{.maps = {gpu::swizzled_map(mapped(problem.x), x_lines),
                                       gpu::swizzled_map(mapped(problem.fp8()->values), tile.columns)},
                              .schedule = schedule_of(shape, plan),
                              .clusters = plan.clusters,
                              .blocks = plan.blocks,
                              .x_lines = x_lines,
                              .m = static_cast<int>(gemm.m),
                              .n = static_cast<int>(gemm.n),
                              .x_scales = matmul::matrix_of(problem.x_scales.value()),
                              .weight_scales = matmul::matrix_of(problem.fp8()->scales),
                              .out = is_direct ? gemm.out : first_split(gemm, sums),
                              .bias = is_direct ? gemm.epilogue.bias : matmul::Matrix{},
                              .split_stride = split_stride(gemm)};
  gpu::launch(instance_of(plan.tile),
              {.grid = static_cast<unsigned>(plan.clusters * plan.blocks),
               .block = 128 * (kConsumers + 1),
               .shared_bytes = tile.shared_bytes(),
               .cluster = plan.blocks},
              call.context, parameters);
  if (!is_direct) add_splits(gemm, parameters.out, plan.splits, call.context);
}

}  // namespace ridgeline::ops::linear::sm90
