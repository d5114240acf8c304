#include "ops/linear/sm90/launch.h"

#include "ops/linear/block_scaled.h"
#include "ops/matmul/add_splits.h"
#include "ops/matmul/operands.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::linear::sm90 {

void run(const Problem& problem, const Call& call) {
  const matmul::Problem gemm = gemm_of(problem);
  const Shape shape{gemm.m, gemm.n, ceil_div(gemm.k, kBlock), !call.context.batch_invariant};
  const Plan plan = plan_for(shape, call.device);
  const Tile& tile = kTiles[plan.tile];
  call.note("(tile ", tile.rows, 'x', tile.columns, plan.blocks > 1 ? ", pairs share x" : "",
            plan.splits > 1 ? concat(", k in ", plan.splits, " parts)") : ")");
  const auto out = matmul::map_output(gemm);
  const bool is_direct = plan.splits == 1 && finishes(gemm) && out;
  float* sums = nullptr;
  const gpu::Scratch scratch(call.context, {{sums, is_direct ? 0 : plan.splits * split_stride(gemm)}});
  // Rows that x lacks are left unloaded, which is quicker than zeros.
  const auto x_lines = static_cast<int>(std::min<std::int64_t>(tile.rows / plan.blocks, gemm.m));
  const Parameters parameters{
      .maps = {gpu::swizzled_map(mapped(problem.x), x_lines),
               gpu::swizzled_map(mapped(problem.fp8()->values), tile.columns),
               is_direct ? gpu::swizzled_map(*out, kPanelRows, 2 * tile.box_columns()) : CUtensorMap{}},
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
      .split_stride = split_stride(gemm),
      .streams_weight = matmul::is_streamed(static_cast<double>(gemm.n * gemm.k), gemm.m)};
  gpu::launch(instance_of(plan.tile),
              {.grid = static_cast<unsigned>(plan.clusters * plan.blocks),
               .block = 128 * (kConsumers + 1),
               .shared_bytes = tile.shared_bytes(),
               .cluster = plan.blocks},
              call.context, parameters);
  if (!is_direct) add_splits(gemm, parameters.out, plan.splits, call.context);
}

}  // namespace ridgeline::ops::linear::sm90
