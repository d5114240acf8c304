#include "ops/matmul/sm80/launch.h"

#include <array>
#include <utility>

#include "ops/matmul/operands.h"
#include "ops/matmul/passes.h"
#include "runtime/cuda/launch.h"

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

void launch_tiled(const Problem& problem, const Plan& plan, const Context& context) {
  gpu::launch(instance_for(plan),
              {.grid = static_cast<unsigned>(plan.work_count),
               .block = static_cast<unsigned>(plan.tile.threads()),
               .shared_bytes = plan.tile.shared_bytes()},
              context, parameters_for(problem, plan));
}

}  // namespace

Parameters parameters_for(const Problem& problem, const Plan& plan) {
  return {.schedule = schedule_of(shape_of(problem), plan),
          .a = source_of(operand_a(problem)),
          .b = source_of(operand_b(problem)),
          .k = problem.k,
          .out = problem.out,
          .split_stride = split_stride(problem),
          .out_in_runs = is_output_in_runs(problem, gpu::kChunkBytes / plan.tile.sum_bytes()),
          .epilogue = problem.epilogue};
}

void run_plan(const Problem& problem, const Plan& plan, const Context& context) {
  const std::int64_t copied_bytes = plan.tile.math == Math::fp32 ? 0 : repacked_bytes(problem, Backend::sm80);
  run_passes(problem, Backend::sm80, copied_bytes, plan.splits, context,
             [&](const Problem& gemm) { launch_tiled(gemm, plan, context); });
}

}  // namespace ridgeline::ops::matmul::sm80
