#include "ops/matmul/skinny/plan.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "ops/matmul/operands.h"
#include "ops/matmul/remembered.h"
#include "ops/matmul/skinny/cost.h"

namespace ridgeline::ops::matmul::skinny {
namespace {

constexpr std::int64_t kMaxExtent = std::int64_t{1} << 30;
constexpr int kStageBytes = 24 << 10;  // four of them fit on every card
constexpr int kBankRowBytes = 128;

std::optional<Lines> lines_of(const Matrix& matrix, std::int64_t extent, std::int64_t k) {
  const bool along_k = matrix.column_stride == 1 || (k <= 1 && matrix.row_stride != 1);
  if (!along_k && matrix.row_stride != 1 && extent > 1) return std::nullopt;
  const std::int64_t stride = along_k ? matrix.row_stride : matrix.column_stride;
  const int bytes = size_of(matrix.dtype);
  const std::int64_t strides = bytes * (stride | matrix.batch_stride.inner | matrix.batch_stride.outer);
  const bool tiles_aligned = along_k || bytes > 1;  // they start every 8 rows
  const bool aligned = tiles_aligned && (reinterpret_cast<std::intptr_t>(matrix.data) | strides) % kChunkBytes == 0;
  return Lines{bytes, along_k, aligned, stride * bytes};
}

// A warp reads 4 elements from each of 8 lines along k, and else 8 from each of 4. fp64 goes half a warp at a time.
bool spreads_over_banks(int pitch, const Lines& lines) {
  const int count = lines.along_k && lines.element_bytes < 8 ? 8 : 4;
  const int width = (std::min(32 * lines.element_bytes, kBankRowBytes) / count) + (pitch % 4);
  for (int line = 1; line < count; ++line) {
    const int apart = line * pitch % kBankRowBytes;
    if (std::min(apart, kBankRowBytes - apart) < width) return false;
  }
  return true;
}

int pitch_for(int length, const Lines& lines) {
  const int room = lines.aligned ? length : length + kChunkBytes;  // so that no two lines share a chunk
  const int least = room + static_cast<int>((lines.stride - room) & (kChunkBytes - 1));
  for (int pitch = least; pitch <= least + std::max(length / 2, kChunkBytes); pitch += kChunkBytes) {
    if (spreads_over_banks(pitch, lines)) return pitch;
  }
  return least;
}

Staging staging_of(const Lines& lines, std::int64_t extent, int tile_extent, std::int64_t k, int stage_depth) {
  const auto rows = static_cast<int>(std::min<std::int64_t>(extent, tile_extent));
  const int count = lines.along_k ? rows : stage_depth;
  const int length =
      lines.element_bytes * (lines.along_k ? static_cast<int>(std::min<std::int64_t>(k, stage_depth)) : rows);
  const int slack = lines.aligned ? 0 : kChunkBytes - lines.element_bytes;

  Staging staging{.pitch = pitch_for(length, lines)};
  staging.merged = !lines.aligned && lines.stride >= 0 && lines.stride <= staging.pitch;
  if (staging.merged) staging.pitch = static_cast<int>(lines.stride);
  const int span = ((count - 1) * staging.pitch) + length;
  const int chunks = std::max(ceil_div(length + slack, kChunkBytes), 1);
  const int copied_lines = staging.merged ? 1 : count;
  const int period = std::max(kChunkBytes / lines.element_bytes, 8);  // lines this far apart are equally misaligned
  const bool all_at_once = copied_lines <= period;
  staging.across =
      Divisor(all_at_once ? kThreads / copied_lines : ceil_div(chunks, ceil_div(chunks, kThreads / period)));
  staging.down = all_at_once ? copied_lines : kThreads / staging.across.value() / period * period;
  staging.target_step = staging.down * staging.pitch;
  staging.source_step = staging.down * lines.stride;
  // The last step reads a little past a short line, and ignores what it finds.
  staging.bytes = round_up(span + slack + (kStepDepth * lines.element_bytes), kChunkBytes);
  return staging;
}

// Stages are as deep as they can be, so that a short k is all in flight at once.
void place_in_shared_memory(Plan& plan, const Shape& shape) {
  const auto lines =
      static_cast<int>(std::min<std::int64_t>(shape.m, plan.rows) + std::min<std::int64_t>(shape.n, plan.columns));
  auto depth = static_cast<int>(std::bit_floor(static_cast<unsigned>(kStageBytes / shape.a.element_bytes / lines)));
  depth = std::max(depth, kStepDepth);
  do {
    plan.stage_depth = std::min(depth, plan.split_depth);
    plan.a = staging_of(shape.a, shape.m, plan.rows, shape.k, plan.stage_depth);
    plan.b = staging_of(shape.b, shape.n, plan.columns, shape.k, plan.stage_depth);
    depth /= 2;
  } while (plan.a.bytes + plan.b.bytes > kStageBytes && depth >= kStepDepth);

  const int stages = std::min(kStages, ceil_div(plan.split_depth, plan.stage_depth));
  const int share_bytes = plan.k_warps * plan.rows * share_pitch(plan.columns) * std::max(shape.a.element_bytes, 4);
  plan.shared_bytes = std::max(stages * (plan.a.bytes + plan.b.bytes), share_bytes);
}

std::optional<Plan> lay_out(const Shape& shape, const Choice& choice) {
  const WarpTile& warp = kWarpTiles[choice.warp_tile];
  const std::int64_t steps = std::max<std::int64_t>(ceil_div(shape.k, kStepDepth), 1);
  const std::int64_t split_steps = ceil_div(steps, choice.splits);
  Plan plan{choice};
  plan.splits = static_cast<int>(ceil_div(steps, split_steps));
  plan.split_depth = static_cast<int>(split_steps * kStepDepth);
  plan.k_warps = kWarps / (choice.rows / warp.rows) / (choice.columns / warp.columns);
  plan.k_warps = static_cast<int>(std::min<std::int64_t>(plan.k_warps, split_steps));

  const std::int64_t tiles = ceil_div(shape.m, choice.rows) * ceil_div(shape.n, choice.columns);
  if (tiles > kMaxExtent / plan.splits / shape.batches) return std::nullopt;
  plan.blocks = static_cast<int>(tiles * shape.batches * plan.splits);
  place_in_shared_memory(plan, shape);
  if (plan.a.bytes + plan.b.bytes > kStageBytes) return std::nullopt;
  return plan;
}

// Tiles that are no larger than they need be, and whose warps are as near square as the tile allows.
template <class Visit>
void for_each_tile(const Shape& shape, Visit visit) {
  const bool scalar = shape.a.element_bytes != 2;
  for (std::size_t index = 0; index < kWarpTiles.size(); ++index) {
    const WarpTile& warp = kWarpTiles[index];
    if (scalar && index != kScalarWarpTile) continue;
    const WarpTile smallest = scalar ? warp : kWarpTiles[0];
    for (int down = 1; down <= kWarps; down *= 2) {
      for (int across = 1; down * across <= kWarps; across *= 2) {
        const Choice choice{index, down * warp.rows, across * warp.columns};
        const bool too_large = (choice.rows > smallest.rows && choice.rows >= 2 * shape.m) ||
                               (choice.columns > smallest.columns && choice.columns >= 2 * shape.n);
        const bool narrow_warps = !scalar && ((warp.rows == 8 && down > 1) || (warp.columns == 8 && across > 1));
        if (!too_large && (!narrow_warps || (index == 0 && down * across == 2))) visit(choice);
      }
    }
  }
}

}  // namespace

// Tensor cores leave accumulators along the rows, to be stored so. Without them the short side must be the rows.
Problem oriented(const Problem& problem) {
  if (size_of(problem.a.dtype) == 2) return with_row_major_output(problem);
  return problem.m > problem.n ? problem.transposed() : problem;
}

std::optional<Shape> shape_of(const Problem& problem) {
  const auto a = lines_of(problem.a, problem.m, problem.k);
  const auto b = lines_of(problem.b.transposed(), problem.n, problem.k);
  if (!a || !b) return std::nullopt;
  return Shape{problem.m, problem.n, problem.k, problem.batch.count(), *a, *b};
}

std::ostream& operator<<(std::ostream& stream, const Plan& plan) {
  const WarpTile& warp = kWarpTiles[plan.warp_tile];
  stream << "tile " << plan.rows << 'x' << plan.columns << ", warps of " << warp.rows << 'x' << warp.columns;
  if (plan.splits > 1) stream << ", k in " << plan.splits << " parts";
  return stream;
}

std::vector<Plan> plans_for(const Shape& shape, const DeviceFacts& device) {
  constexpr int kLeastSplitDepth = 128;
  std::vector<Plan> plans;
  if (std::max({shape.m, shape.n, shape.k}) > kMaxExtent) return plans;
  for_each_tile(shape, [&](Choice choice) {
    const auto whole = lay_out(shape, choice);
    if (!whole) return;
    plans.push_back(*whole);
    for (const int blocks_per_sm : {1, 2}) {
      const auto splits = static_cast<int>(
          std::min<std::int64_t>(blocks_per_sm * device.sm_count / whole->blocks, shape.k / kLeastSplitDepth));
      if (splits <= choice.splits) continue;
      choice.splits = splits;
      if (const auto split = lay_out(shape, choice)) plans.push_back(*split);
    }
  });
  return plans;
}

std::optional<Plan> best_plan(const Shape& shape, const DeviceFacts& device) {
  return remembered(shape, device, [&]() -> std::optional<Plan> {
    std::vector<Plan> plans = plans_for(shape, device);
    if (plans.empty()) return std::nullopt;
    for (Plan& plan : plans) plan.clocks = estimated_clocks(shape, plan, device);
    return std::ranges::min(plans, {}, &Plan::clocks);
  });
}

}  // namespace ridgeline::ops::matmul::skinny
