#include "ops/matmul/sm90/launch.h"

#include <algorithm>
#include <utility>

#include "ops/matmul/operands.h"
#include "ops/matmul/passes.h"
#include "runtime/elements.h"

namespace ridgeline::ops::matmul::sm90 {
namespace {

KernelFunction instance_of(std::size_t tile, Math math) {
  if (math >= Math::tf32) return extra_instance(tile);
  return [&]<std::size_t... kSource>(std::index_sequence<kSource...>) {
    return std::array{instance_in_source<kSource>...}[tile % kInstanceSources](tile);
  }(std::make_index_sequence<kInstanceSources>{});
}

Math math_of(const Problem& problem, const Tile& tile) {
  switch (problem.a.dtype) {
    case DType::fp16:
      return problem.may_sum_in_fp16() && tile.can_sum_in_fp16() ? Math::fp16_sums : Math::fp16;
    case DType::bf16:
      return Math::bf16;
    case DType::fp32:
      return Math::tf32;
    case DType::int8:
      return Math::int8;
    default:
      return problem.accumulation == Accumulation::fast ? Math::fp8_fast : Math::fp8_exact;
  }
}

struct StageSlice {
  int extent;  // of the tile
  Sharers sharers;
  int offset;
  int bytes;
  bool is_streamed;
  int prefetched_steps;
};

Prefetch prefetch_of(const MappedOperand& operand, int steps) {
  if (steps == 0) return {};
  const gpu::MappedTensor& tensor = operand.tensor;
  const std::int64_t depth = std::int64_t{steps} * kLineBytes / tensor.element_bytes;
  const std::int64_t length = operand.k_major ? std::min(tensor.extents[0], depth) : tensor.extents[0];
  const std::int64_t rows = operand.k_major ? tensor.extents[1] : std::min(tensor.extents[1], depth);
  const auto lines = static_cast<int>(ceil_div(length * tensor.element_bytes, kLineBytes));
  return {static_cast<const std::byte*>(tensor.data), tensor.outer_strides[0] * tensor.element_bytes, Divisor(lines),
          static_cast<int>(rows * lines)};
}

// Blocks that share a k-major operand divide its rows among them. Otherwise they divide k.
void describe_loads(Parameters& parameters, std::size_t index, const Operand& operand, const StageSlice& slice) {
  MappedOperand mapped = map_operand(operand, Backend::sm90).value();
  mapped.tensor.is_streamed = slice.is_streamed;
  // Rows that the operand lacks are left unloaded, which is quicker than zeros. Their accumulators are never stored.
  const bool trimmed = mapped.k_major && slice.sharers.count == 1 && operand.extent < slice.extent;
  const int depth = kLineBytes / size_of(operand.matrix.dtype);
  const int lines =
      trimmed ? static_cast<int>(operand.extent) : (mapped.k_major ? slice.extent : depth) / slice.sharers.count;
  parameters.maps[index] = gpu::swizzled_map(mapped.tensor, lines);
  parameters.prefetches[index] = prefetch_of(mapped, slice.prefetched_steps);
  parameters.operands[index] = {.stage_offset = static_cast<unsigned>(slice.offset),
                                .stage_bytes = trimmed ? lines * kLineBytes : slice.bytes,
                                .sharers = slice.sharers,
                                .part_bytes = lines * kLineBytes,
                                .part_extent = mapped.k_major ? lines : 0,
                                .part_depth = mapped.k_major ? 0 : lines,
                                .step_depth = depth,
                                .outer_batch_mask = operand.batch.outer > 1 ? -1 : 0,
                                .inner_batch_mask = operand.batch.inner > 1 ? -1 : 0,
                                .k_major = mapped.k_major,
                                .is_streamed = slice.is_streamed,
                                .optional_format = !mapped.k_major || operand.matrix.dtype == DType::e5m2};
}

}  // namespace

Parameters parameters_for(const Problem& problem, const Shape& shape, const Plan& plan) {
  const Tile& tile = kTiles[plan.tile];
  const Epilogue& epilogue = problem.epilogue;
  const auto out = map_output(problem);
  const auto across = out ? std::nullopt : map_output(problem.transposed());
  const auto out_map = [&] {
    if (across) return gpu::swizzled_map(*across, kPanelColumns, 2 * kPatchRows);
    return out ? gpu::swizzled_map(*out, kPatchRows) : CUtensorMap{};
  };
  const bool is_plain =
      epilogue.activation == Activation::none && epilogue.row_scale.row_stride == 0 && epilogue.bias.row_stride == 0;
  Parameters parameters{.maps = {{}, {}, out_map()},
                        .prefetches = {},
                        .operands = {},
                        .schedule = schedule_of(shape, plan),
                        .neighbours = plan.sharing.a + plan.sharing.b - 1,
                        .clusters = plan.clusters,
                        .stages = plan.stages,
                        .stage_bytes = static_cast<unsigned>(plan.stage_bytes),
                        .staging_offset = plan.staging_offset,
                        .bookkeeping_offset = plan.bookkeeping_offset,
                        .lead = plan.lead,
                        .last_lead = plan.last_lead,
                        .math = math_of(problem, tile),
                        .out_mapped = out || across,
                        .out_across = across.has_value(),
                        .last_by_threads = out && is_plain && !problem.adds,
                        .out_in_pairs = is_output_in_runs(problem, 2),
                        .has_vectors = epilogue.has_vectors(),
                        .plain_epilogue = is_plain,
                        .adds = problem.adds,
                        .out = problem.out,
                        .m = static_cast<int>(problem.m),
                        .n = static_cast<int>(problem.n),
                        .split_stride = split_stride(problem),
                        .epilogue = epilogue};
  const auto streams = [&](const Lines& lines, std::int64_t own, std::int64_t other) {
    return lines == Lines{} && shape.batch.count() == 1 && is_streamed(shape.bytes_of(own), other);
  };
  describe_loads(parameters, 0, operand_a(problem),
                 {tile.rows, sharers_of_a(plan.sharing), 0, plan.a_bytes, streams(shape.a, shape.m, shape.n),
                  plan.prefetched_steps});
  describe_loads(parameters, 1, operand_b(problem),
                 {tile.columns, sharers_of_b(plan.sharing), plan.a_bytes, plan.stage_bytes - plan.a_bytes,
                  streams(shape.b, shape.n, shape.m), plan.prefetched_steps});
  return parameters;
}

gpu::LaunchShape launch_shape_of(const Plan& plan) {
  return {.grid = static_cast<unsigned>(plan.clusters * plan.sharing.blocks()),
          .block = static_cast<unsigned>(kTiles[plan.tile].threads()),
          .shared_bytes = plan.shared_bytes,
          .cluster = plan.sharing.blocks()};
}

bool may_fuse(const Problem& problem, const Call& call) {
  const auto [least, most] = std::minmax({problem.m, problem.n, problem.k});
  return call.device.runs(Backend::sm90) && permits(call.context, {"sm90_wgmma", Backend::sm90}) &&
         !call.context.batch_invariant && is_half(problem.a.dtype) && least > 0 && most <= kMaxExtent / 2 &&
         is_output_in_runs(problem, 8);
}

Shape shape_of(const Problem& problem) {
  const auto lines_of = [](const Operand& operand) -> Lines {
    const auto mapped = map_operand(operand, Backend::sm90);
    if (!mapped) return {};
    const gpu::MappedTensor& tensor = mapped->tensor;
    const std::int64_t stride = tensor.extents[1] == 1 ? 0 : tensor.outer_strides[0] * tensor.element_bytes;
    const std::int64_t starts = reinterpret_cast<std::intptr_t>(tensor.data) | stride | kLineBytes;
    return {mapped->k_major, static_cast<int>(starts & -starts)};
  };
  return {.m = problem.m,
          .n = problem.n,
          .steps = ceil_div(problem.k * size_of(problem.a.dtype), kLineBytes),
          .batch = problem.batch,
          .a = lines_of(operand_a(problem)),
          .b = lines_of(operand_b(problem)),
          .promotes = is_fp8(problem.a.dtype) && problem.accumulation == Accumulation::exact,
          .extra_precision = !is_half(problem.a.dtype) && !is_fp8(problem.a.dtype),
          .four_byte_out = !is_half(problem.out.dtype),
          .stored_by_threads = is_half(problem.out.dtype) && !map_output(problem) && !map_output(problem.transposed()),
          .stored_across = problem.n > 1 && problem.out.column_stride != 1,
          .missing_bytes = static_cast<int>(-problem.k * size_of(problem.a.dtype) & (kLineBytes - 1)),
          .copied_bytes = repacked_bytes(problem, Backend::sm90),
          .may_split = !problem.adds,
          .adds = problem.adds};
}

void run_plan(const Problem& problem, const Plan& plan, const Context& context) {
  run_passes(problem, Backend::sm90, repacked_bytes(problem, Backend::sm90), plan.splits, context,
             [&](const Problem& gemm) {
               const Parameters parameters = parameters_for(gemm, shape_of(gemm), plan);
               gpu::launch(instance_of(plan.tile, parameters.math), launch_shape_of(plan), context, parameters);
             });
}

}  // namespace ridgeline::ops::matmul::sm90
