#include "ops/matmul/sm80/launch.h"

#include <array>
#include <utility>

#include "cuda/launch.h"
#include "ops/matmul/operands.h"
#include "ops/matmul/passes.h"
#include "ops/matmul/sm80/parameters.h"

namespace ridgeline::ops::matmul::sm80 {
namespace {

KernelFunction instance_for(const Plan& plan) {
  return [&]<std::size_t... kMath>(std::index_sequence<kMath...>) {
    return std::array{instance_of<static_cast<Math>(kMath)>...}[static_cast<std::size_t>(plan.tile.math)](plan.size);
  }(std::make_index_sequence<kMaths>{});
}

Source source_of(const Operand& operand) {
  const auto mapped = map_operand(operand, Backend::sm80);
  return {operand.matrix, static_cast<int>(operand.extent), mapped && !mapped->k_major};
}

bool is_in_runs(const Matrix& out, std::int64_t columns, int run) {
  const std::int64_t first = reinterpret_cast<std::intptr_t>(out.data) / size_of(out.dtype);
  return out.column_stride == 1 &&
         (first | columns | out.row_stride | out.batch_stride.outer | out.batch_stride.inner) % run == 0;
}

void launch_tiled(const Problem& problem, const Plan& plan, const Context& context) {
  const Tile& tile = plan.tile;
  gpu::launch(instance_for(plan),
              {.grid = static_cast<unsigned>(plan.jobs),
               .block = static_cast<unsigned>(tile.threads()),
               .shared_bytes = tile.shared_bytes()},
              context,
              Parameters{.schedule = schedule_of(shape_of(problem), plan),
                         .a = source_of(operand_a(problem)),
                         .b = source_of(operand_b(problem)),
                         .k = problem.k,
                         .out = problem.out,
                         .split_stride = split_stride(problem),
                         .out_in_runs = is_in_runs(problem.out, problem.n, gpu::kChunkBytes / tile.sum_bytes()),
                         .epilogue = problem.epilogue});
}

}  // namespace

std::int64_t copied_bytes(const Problem& problem) {
  return shape_of(problem).math == Math::fp32 ? 0 : repacked_bytes(problem, Backend::sm80);
}

void run_plan(const Problem& problem, const Plan& plan, const Context& context) {
  run_passes(problem, Backend::sm80, copied_bytes(problem), plan.splits, context,
             [&](const Problem& product) { launch_tiled(product, plan, context); });
}

}  // namespace ridgeline::ops::matmul::sm80
