#include "ops/rows/kernels.h"

#include <cstddef>

#include "ops/rows/add_groups.h"
#include "ops/rows/entry_points.h"
#include "ops/rows/plan.h"
#include "ops/rows/sm90/staged.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/scratch.h"

namespace ridgeline::ops::rows {
namespace {

gpu::LaunchShape shape_of(const Tiling& tiling) {
  return {.grid = static_cast<unsigned>(tiling.blocks()),
          .block = {static_cast<unsigned>(tiling.team), static_cast<unsigned>(tiling.teams)}};
}

EntryPoint main_kernel(const Problem& problem, const Plan& plan) {
  const int slots = plan.tiling.slots;
  switch (plan.strategy) {
    case Strategy::cluster:
      return cluster_kernel(problem, slots);
    case Strategy::stream:
      return reduces(problem.op) ? second_pass_kernel(problem, slots) : one_pass_kernel(problem, slots);
    default:
      return plan.batched ? batch_kernel(problem) : block_kernel(problem, slots);
  }
}

void run_plan(const Problem& problem, const Plan& plan, const Context& context) {
  const GroupSumLayout sums(problem);
  float* groups = nullptr;
  std::byte* parts = nullptr;
  const int all_groups = plan.tiling.groups * facts_of(problem.op).gradients;
  const gpu::Scratch scratch(context,
                             {{groups, plan.adds_groups ? sums.bytes(all_groups) / 4 : 0},
                              {parts, plan.has_first_pass ? plan.first_pass.blocks() * kMaxStatisticBytes : 0}});
  Parameters parameters{.problem = problem};
  if (plan.adds_groups) parameters.group_sums = {groups + sums.origin, sums.pitch};

  if (plan.has_first_pass) {
    parameters.tiling = plan.first_pass;
    parameters.part_count = plan.first_pass.segments;
    parameters.parts = parts;
    gpu::launch(first_pass_kernel(problem, plan.first_pass.slots), shape_of(plan.first_pass), context, parameters);
  }

  parameters.tiling = plan.tiling;
  parameters.starts_next_early = plan.starts_next_early;
  parameters.rows_ahead = plan.rows_ahead;
  gpu::LaunchShape shape = shape_of(plan.tiling);
  shape.shared_bytes = plan.shared_bytes;
  if (plan.strategy == Strategy::cluster) shape.cluster = plan.tiling.segments;
  gpu::launch(main_kernel(problem, plan), shape, context, parameters);
  if (plan.adds_groups) add_groups(parameters, context);
}

template <Strategy kStrategy, bool kInvariant>
Kernel<Problem> row_of(const char* name, Backend backend) {
  return {
      {name, backend},
      [](const Problem& problem, const DeviceFacts& device) { return why_not(kStrategy, problem, device, kInvariant); },
      [](const Problem& problem, const Call& call) {
        const Plan plan = make_plan(kStrategy, problem, call.device, kInvariant);
        call.note(plan);
        run_plan(problem, plan, call.context);
      }};
}

template <bool kInvariant>
const KernelTable<Problem>& table_of(Op op) {
  static const Kernel<Problem> cpu{
      {"cpu", Backend::cpu}, [](const Problem&, const DeviceFacts&) { return Objection{}; }, run_cpu};
  static const KernelTable<Problem> one_pass{row_of<Strategy::stream, kInvariant>("sm80_stream", Backend::sm80), cpu};
  static const KernelTable<Problem> reducing{
      row_of<Strategy::warp, kInvariant>("sm80_warp", Backend::sm80),
      row_of<Strategy::block, kInvariant>("sm80_block", Backend::sm80),
      row_of<Strategy::cluster, kInvariant>("sm90_cluster", Backend::sm90),
      row_of<Strategy::stream, kInvariant>("sm80_stream", Backend::sm80),
      cpu,
  };
  static const KernelTable<Problem> without_clusters{reducing[0], reducing[1], reducing[3], cpu};
  static const auto staged_before = [](KernelTable<Problem> table) {
    table.insert(table.begin(), {{"sm90_staged", Backend::sm90}, why_not_staged, run_staged});
    return table;
  };
  static const std::array with_staged{staged_before(without_clusters), staged_before(reducing)};
  if (!reduces(op)) return one_pass;
  if (!kInvariant && facts_of(op).gradients > 0) return with_staged[facts_of(op).any_shape ? 1 : 0];
  return facts_of(op).any_shape ? reducing : without_clusters;
}

}  // namespace

const KernelTable<Problem>& kernels(Op op, bool batch_invariant) {
  return batch_invariant ? table_of<true>(op) : table_of<false>(op);
}

}  // namespace ridgeline::ops::rows
