#include "ops/attention/sm90/backward/launch.h"

#include "ops/attention/sm90/backward/parameters.h"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::attention::sm90::backward {

namespace {

gpu::LaunchShape persistent(int work_tiles, int shared_bytes, const Call& call) {
  return {static_cast<unsigned>(std::min(work_tiles, call.device.sm_count)), kThreads, shared_bytes};
}

void run_dq(const Parameters& parameters, std::size_t tile, const Call& call) {
  const BackwardProblem& problem = parameters.problem;
  const ForwardTiling tiling = kTiles[tile].dq_tiling();
  WorkTileList<ForwardWorkTile> list{.count = static_cast<int>(tile_order(problem, tiling).count())};
  const gpu::Scratch scratch(call.context, {{list.drawn, 2}, {list.work_tiles, list.count}});
  const ListedSteps steps(problem, tiling.of_mask(), call.context);
  list_work_tiles(problem, tiling, steps.lists(), list, call.context);
  gpu::launch(dq_instance(tile, problem.q.dtype), persistent(list.count, kTiles[tile].dq_pipeline(kV).end(), call),
              call.context, {parameters, list, steps.lists()});
}

}  // namespace

std::string name_of(std::size_t tile) {
  const Tile& shape = kTiles[tile];
  return concat("sm90_", prefix_of(shape.scoring), shape.queries(), 'x', shape.keys(), 'x', shape.dim);
}

Objection why_not(const BackwardProblem& problem, std::size_t tile) {
  const Tile& shape = kTiles[tile];
  const Sequences& sequences = problem.sequences;
  if (!fits_maps(problem)) return cannot("it takes packed tensors under 32 GiB");
  if (sequences.count == 0 || sequences.queries.length == 0 || sequences.keys.length == 0)
    return cannot("it needs at least one query and one key");
  if (problem.v_dim > shape.v_dim) return cannot("its tile's dim is smaller");
  if (const Objection objection = shape.wide() ? why_not_tiled(problem, shape.dq_tiling()) : Objection{})
    return objection;
  return why_not_tiled(problem, shape.tiling());
}

void run(const BackwardProblem& problem, std::size_t tile, const Call& call) {
  const Tile& shape = kTiles[tile];
  run_tiled(problem, shape.tiling(), is_mappable, call.context,
            [&](const BackwardProblem& aligned, const Workspace& workspace) {
              const auto map = [&](const Heads& tensor, const Extents& extents, Pipeline pipeline) {
                return Map(tensor, extents, aligned.sequences.packed(), shape.pipeline(pipeline));
              };
              const Parameters parameters{
                  {map(aligned.q, aligned.q_extents(), kQ), map(aligned.dout, aligned.out_extents(), kDout),
                   map(aligned.k, aligned.k_extents(), kK), map(aligned.v, aligned.v_extents(), kV)},
                  aligned,
                  workspace,
                  Divisor(aligned.group()),
                  aligned.dot_cap()};
              gpu::launch(instance(tile, aligned.q.dtype), persistent(workspace.list.count, shape.shared_bytes(), call),
                          call.context, parameters);
              if (shape.wide()) run_dq(parameters, tile, call);
            });
}

}  // namespace ridgeline::ops::attention::sm90::backward
