#include "ops/matmul/sm80/plan.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/elements.h"

namespace ridgeline::ops::matmul::sm80 {
namespace {

constexpr std::int64_t kMaxCount = std::int64_t{1} << 30;  // of work tiles, and for each extent

Math math_of(const Problem& problem) {
  switch (problem.a.dtype) {
    case DType::fp16:
      return problem.may_sum_in_fp16() ? Math::fp16_sums : Math::fp16;
    case DType::bf16:
      return Math::bf16;
    case DType::fp32:
      return problem.may_round_to_tf32() ? Math::tf32 : Math::fp32;
    case DType::fp64:
      return Math::fp64;
    case DType::int8:
      return Math::int8;
    default:
      return Math::fp8;
  }
}

// Multiply-adds of one SM. Some cards have half of these, which changes few choices.
double products_per_clock(Math math, int capability) {
  const bool data_centre = capability == 80 || capability == 90 || capability == 100;
  if (math == Math::fp32) return capability == 80 ? 64 : 128;
  if (math == Math::fp64) return capability == 90 ? 128 : data_centre ? 64 : 2;
  const bool widened = math == Math::fp8 && capability != 89 && capability < 120;
  const double of_16_bits = capability == 90 ? 1365 : data_centre ? 1024 : 512;
  return widened ? of_16_bits : 2 * of_16_bits / element_bytes_of(math);
}

// An SM is held up either by the sum of its blocks' work, or by each block's waits for memory.
double estimated_clocks(const Shape& shape, const Plan& plan, const DeviceFacts& device) {
  constexpr double kCopiedBytesPerClock = 32;
  constexpr double kLatency = 700;
  constexpr double kStartAndEnd = 2500;
  constexpr double kOutputsPerClock = 10;
  constexpr double kSecondKernel = 5000;
  const Tile& tile = plan.tile;
  const double area = tile.rows * tile.columns;
  const auto steps = static_cast<double>(ceil_div(ceil_div(shape.k, tile.depth), plan.splits));
  const int tiles_per_sm = ceil_div(plan.work_count, device.sm_count);
  const double waves = ceil_div(tiles_per_sm, plan.blocks_per_sm);

  const double step = std::hypot(area * tile.depth / products_per_clock(shape.math, device.compute_capability),
                                 tile.stage_bytes() / kCopiedBytesPerClock);
  const double work = tiles_per_sm * ((steps * step) + (area / kOutputsPerClock));
  const double waits = waves * steps * kLatency / (tile.stages - 1);
  const double parts = static_cast<double>(shape.m * shape.n * shape.batch.count()) * plan.splits;
  return std::max(work, waits) + (waves * kStartAndEnd) +
         (plan.splits > 1 ? kSecondKernel + (parts / (2 * device.sm_count)) : 0);
}

// As many parts as fill the given number of blocks. The kernel that adds them takes no fp64.
Plan split_to_fill(Plan plan, const Shape& shape, int blocks) {
  constexpr int kFewestSteps = 4;
  const std::int64_t most = shape.math == Math::fp64 || !shape.may_split ? 1 : shape.k / plan.tile.depth / kFewestSteps;
  plan.splits = std::max(static_cast<int>(std::min<std::int64_t>(blocks / plan.work_count, most)), 1);
  plan.work_count *= plan.splits;
  return plan;
}

}  // namespace

Shape shape_of(const Problem& problem) {
  return {math_of(problem), problem.m,     problem.n,
          problem.k,        problem.batch, problem.accumulation == Accumulation::exact};
}

std::ostream& operator<<(std::ostream& stream, const Plan& plan) {
  stream << "tile " << plan.tile.rows << 'x' << plan.tile.columns;
  if (plan.splits > 1) stream << ", k in " << plan.splits << " parts";
  return stream;
}

std::optional<Plan> plan_for_tile(const Shape& shape, const Tile& tile, const DeviceFacts& device) {
  if (shape.k == 0 || std::max({shape.m, shape.n, shape.k}) > kMaxCount) return std::nullopt;
  const std::int64_t work_count = ceil_div(shape.m, tile.rows) * ceil_div(shape.n, tile.columns) * shape.batch.count();
  if (work_count > kMaxCount || tile.shared_bytes() > device.shared_bytes_per_block) return std::nullopt;
  if (shape.math == Math::fp8 && shape.exact && device.compute_capability == 89 && !tile.can_promote())
    return std::nullopt;
  const int blocks_per_sm =
      std::min(tile.blocks_per_sm, device.shared_bytes_per_sm / (tile.shared_bytes() + kReservedSharedBytes));
  // The blocks that run together cover a square, which reads the least from DRAM.
  const double band = std::sqrt(1.0 * device.sm_count * blocks_per_sm * tile.rows / tile.columns);
  return Plan{tile, 1, static_cast<int>(work_count), blocks_per_sm, static_cast<int>(std::lround(band))};
}

std::optional<Plan> best_plan(const Shape& shape, const DeviceFacts& device, std::optional<Size> size) {
  std::optional<Plan> best;
  double least = std::numeric_limits<double>::infinity();
  for (const Size candidate : kSizes) {
    if (size && *size != candidate) continue;
    const auto whole = plan_for_tile(shape, tile_of(shape.math, candidate), device);
    for (int blocks_per_sm = 0; whole && blocks_per_sm <= whole->blocks_per_sm; ++blocks_per_sm) {
      const Plan plan = split_to_fill(*whole, shape, blocks_per_sm * device.sm_count);
      if (blocks_per_sm > 0 && plan.splits == 1) continue;
      if (const double clocks = estimated_clocks(shape, plan, device); clocks < least) {
        least = clocks;
        best = plan;
        best->size = candidate;
      }
    }
  }
  return best;
}

Schedule schedule_of(const Shape& shape, const Plan& plan) {
  const Tile& tile = plan.tile;
  return {{.rows = {shape.m, tile.rows, /*alignment=*/tile.rows},
           .columns = {shape.n, tile.columns, /*alignment=*/tile.columns},
           .outer_batches = static_cast<int>(shape.batch.outer),
           .inner_batches = static_cast<int>(shape.batch.inner),
           .splits = plan.splits,
           .steps = static_cast<int>(ceil_div(shape.k, tile.depth))},
          plan.sharing,
          plan.band};
}

}  // namespace ridgeline::ops::matmul::sm80
