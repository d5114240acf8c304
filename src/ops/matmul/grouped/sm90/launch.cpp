#include "ops/matmul/grouped/sm90/launch.h"

#include <utility>

#include "ops/matmul/operands.h"
#include "ops/matmul/sm90/launch.h"
#include "runtime/cuda/launch.h"
#include "runtime/elements.h"

namespace ridgeline::ops::matmul::grouped {
namespace {

matmul::Problem with_ragged_maps(const Problem& problem) {
  constexpr std::int64_t kUnused = 8;  // a stride that TMA accepts, for a coordinate that is always 0
  matmul::Problem ragged = problem.whole;
  ragged.batch.inner = problem.rows() + 1;
  Matrix& out = ragged.out;
  if (problem.along_k) {
    ragged.a.batch_stride.inner = ragged.a.column_stride;
    ragged.b.batch_stride.inner = ragged.b.row_stride;
    out.batch_stride.inner = kUnused;
  } else {
    out.batch_stride = {kUnused, out.row_stride};
    out.data = reinterpret_cast<void*>(reinterpret_cast<std::intptr_t>(out.data) -
                                       (problem.rows() * out.row_stride * size_of(out.dtype)));
  }
  return ragged;
}

// TMA may fetch the first 128 KiB of a map that claims to be as large, and a ragged one claims more than it has.
bool has_small_ragged_loads(const Problem& problem) {
  const matmul::Problem& whole = problem.whole;
  return problem.along_k &&
         (whole.k - 1) * std::min(whole.a.column_stride, whole.b.row_stride) * size_of(whole.a.dtype) < 128 << 10;
}

// A pair's blocks must have one group, which tiles of rows one below the other need not.
Sharing sharing_for(const Problem& problem, const sm90::Tile& tile) {
  const bool across = ceil_div(problem.whole.n, tile.columns) % 2 == 0;
  const bool down = problem.along_k && ceil_div(problem.whole.m, tile.rows) % 2 == 0;
  return down && !across ? Sharing{1, 2} : Sharing{across ? 2 : 1, 1};
}

// Along k: the outputs that its tiles cover. The factors are from an H200.
double cost_of(const Problem& problem, const sm90::Tile& tile) {
  const matmul::Problem& whole = problem.whole;
  const std::int64_t rows = round_up(whole.m, tile.rows);
  const double unshared = sharing_for(problem, tile).blocks() == 1 ? 1.03 : 1;
  const double shallow = tile.consumers == 3 ? 1.07 : 1;  // it has room for only three stages
  return static_cast<double>(rows) * static_cast<double>(round_up(whole.n, tile.columns)) * unshared * shallow;
}

std::optional<HopperPlan> plan_with(const Problem& problem, const DeviceFacts& device, std::size_t index,
                                    Sharing sharing) {
  if (!has_aligned_rows(problem) || (!problem.along_k && index > 0)) return std::nullopt;
  const matmul::Problem ragged = with_ragged_maps(problem);
  if (!map_output(ragged)) return std::nullopt;
  const sm90::Tile tile = hopper_tile(index);
  const Room room = room_for(problem, tile.rows);
  sm90::Shape shape = sm90::shape_of(ragged);
  if (shape.copied_bytes > 0 || room.m > sm90::kMaxExtent) return std::nullopt;
  shape.m = room.m;
  shape.batch = {room.batch, 1};
  if (problem.along_k) shape.steps = std::max<std::int64_t>(shape.steps, kMaxStages);
  const auto plan = sm90::lay_out(shape, {kHopperTiles[index], sharing}, device);
  return plan ? std::optional(HopperPlan{ragged, shape, *plan}) : std::nullopt;
}

void launch(HopperKernel kernel, const Problem& problem, const HopperPlan& planned, const Call& call,
            const Gather& gather = {}, bool gathers_b = false) {
  const auto& [ragged, shape, plan] = planned;
  call.note('(', plan, ')');
  sm90::Parameters dense = sm90::parameters_for(ragged, shape, plan);
  if (!problem.along_k)
    dense.maps[0] = gpu::swizzled_map(map_operand(operand_a(ragged), Backend::sm90).value().tensor, kUnitRows);
  const ListedSpans listed(problem, sm90::kTiles[plan.tile].rows, call.context);
  gpu::launch(kernel, sm90::launch_shape_of(plan), call.context,
              HopperParameters{dense, listed.spans(), problem.rows(), gather, gathers_b});
}

}  // namespace

std::optional<Gather> gather_of(const Matrix& matrix, std::int64_t columns, const TensorView& tokens) {
  const std::int64_t pitch = 2 * matrix.row_stride;
  const bool aligned = (reinterpret_cast<std::intptr_t>(matrix.data) | pitch | (2 * columns)) % 16 == 0;
  if (!aligned || matrix.column_stride != 1 || !std::in_range<int>(pitch)) return std::nullopt;
  return Gather{static_cast<const std::byte*>(matrix.data), static_cast<int>(pitch), static_cast<int>(columns),
                static_cast<const int*>(tokens.data()), tokens.strides()[0]};
}

std::optional<HopperPlan> plan_for_hopper(const Problem& problem, const DeviceFacts& device, std::size_t index) {
  return plan_with(problem, device, index, sharing_for(problem, hopper_tile(index)));
}

Objection why_not_sm90(const Problem& problem, const DeviceFacts& device, std::size_t index) {
  if (!problem.along_k && index > 0) return cannot("its tile is for the gradient of b");
  if (!plan_for_hopper(problem, device, index)) return cannot(kNeedsAlignedRows);
  if (has_small_ragged_loads(problem)) return cannot("a gradient needs operands of 128 KiB or more");
  for (std::size_t other = index + 1; problem.along_k && other < kHopperTiles.size(); ++other) {
    if (cost_of(problem, hopper_tile(other)) < cost_of(problem, hopper_tile(index)))
      return slower("another tile wastes less");
  }
  return {};
}

void run_sm90(const Problem& problem, const Call& call, std::size_t index) {
  launch(problem.along_k ? instance_along_k(index) : instance_along_m(), problem,
         plan_for_hopper(problem, call.device, index).value(), call);
}

bool try_gathering(const Problem& problem, const TensorView& tokens, bool gathers_b, const Call& call) {
  const matmul::Problem& whole = problem.whole;
  if (!sm90::may_fuse(whole, call) || has_small_ragged_loads(problem)) return false;
  const auto gather =
      gathers_b ? gather_of(whole.b, whole.n, tokens) : gather_of(whole.a.transposed(), whole.m, tokens);
  // Only the operand that TMA loads can be shared.
  const sm90::Tile tile = hopper_tile(0);
  const int blocks =
      2 - static_cast<int>((gathers_b ? ceil_div(whole.n, tile.columns) : ceil_div(whole.m, tile.rows)) % 2);
  const auto plan = plan_with(problem, call.device, 0, gathers_b ? Sharing{blocks, 1} : Sharing{1, blocks});
  if (!gather || !plan) return false;
  call.note("sm90_gathering");
  launch(gathering_instance(), problem, *plan, call, *gather, gathers_b);
  return true;
}

}  // namespace ridgeline::ops::matmul::grouped
