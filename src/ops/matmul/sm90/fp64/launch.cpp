#include "ops/matmul/sm90/fp64/launch.h"

#include "ops/matmul/operands.h"
#include "ops/matmul/passes.h"
#include "ops/matmul/sm80/launch.h"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::matmul::fp64 {
namespace {

Loads loads_of(const Operand& operand) {
  const MappedOperand mapped = map_operand(operand, Backend::sm80).value();
  return {gpu::swizzled_map(mapped.tensor, mapped.k_major ? kQuarter.rows : kTile.depth),
          operand.batch.outer > 1 ? -1 : 0, operand.batch.inner > 1 ? -1 : 0};
}

struct Blocks {
  int whole;
  int quarters;
};

Blocks blocks_for(int tiles, const DeviceFacts& device) {
  const int wave = round_up(device.sm_count, kPair.blocks());  // so that no pair is cut in two
  const int last_wave = tiles % wave;
  const int cut = 4 * last_wave <= 3 * wave ? last_wave : 0;
  return {tiles - cut, 4 * cut};
}

// With an odd number of tiles in a matrix, a pair would compute one twice.
sm80::Plan paired_if_even(sm80::Plan plan, const Problem& problem) {
  if (plan.work_count / problem.batch.count() % 2 != 0) return plan;
  plan.sharing = kPair;
  plan.band = round_up(plan.band, kPair.blocks());
  return plan;
}

}  // namespace

Objection why_not(const Problem& problem, const DeviceFacts& device) {
  constexpr double kStartAndEnd = 128;  // take as long as this much of k, and no other block hides them
  constexpr double kLeastUsefulShare = 0.9;
  if (problem.a.dtype != DType::fp64) return cannot("it takes fp64");
  const auto plan = sm80::plan_for_tile(sm80::shape_of(problem), kTile, device);
  if (!plan) return cannot("it needs k > 0, at most 2^30 tiles and extents up to 2^30");
  const auto k = static_cast<double>(problem.k);
  const double useful = static_cast<double>(problem.m * problem.n * problem.batch.count()) * k;
  const Blocks blocks = blocks_for(plan->work_count, device);
  const double tiles = round_up(blocks.whole, device.sm_count) + (round_up(blocks.quarters, device.sm_count) / 3.5);
  const double spent = tiles * (k + kStartAndEnd) * kTile.rows * kTile.columns;
  return useful < kLeastUsefulShare * spent ? slower("its tiles are too few or too shallow") : Objection{};
}

void run(const Problem& given, const Call& call) {
  const Problem problem = with_row_major_output(given);
  const sm80::Plan plan =
      paired_if_even(sm80::plan_for_tile(sm80::shape_of(problem), kTile, call.device).value(), problem);
  const Blocks blocks = blocks_for(plan.work_count, call.device);
  run_passes(problem, Backend::sm80, repacked_bytes(problem, Backend::sm80), 1, call.context, [&](const Problem& gemm) {
    const Parameters parameters{loads_of(operand_a(gemm)), loads_of(operand_b(gemm)), sm80::parameters_for(gemm, plan),
                                blocks.whole, plan.sharing == kPair};
    gpu::launch(instance_for(parameters.tiled.a.across, parameters.tiled.b.across),
                {.grid = static_cast<unsigned>(blocks.whole + blocks.quarters),
                 .block = kThreads,
                 .shared_bytes = kTile.shared_bytes(),
                 .cluster = plan.sharing.blocks()},
                call.context, parameters);
  });
}

}  // namespace ridgeline::ops::matmul::fp64
