#include "ops/attention/sm90/backward/launch.h"

#include "ops/attention/sm90/backward/parameters.h"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::attention::sm90::backward {

std::string name_of(std::size_t tile) {
  const Tile& shape = kTiles[tile];
  return concat("sm90_", shape.general ? "general_" : "", shape.queries(), 'x', shape.keys(), 'x', shape.dim);
}

Objection why_not(const BackwardProblem& problem, std::size_t tile) {
  const Sequences& sequences = problem.sequences;
  if (!fits_maps(problem)) return cannot("it takes packed tensors under 32 GiB");
  if (sequences.count == 0 || sequences.queries.length == 0 || sequences.keys.length == 0)
    return cannot("it needs at least one query and one key");
  return why_not_tiled(problem, kTiles[tile].tiling());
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
                  Divisor(aligned.group())};
              gpu::launch(instance(tile, aligned.q.dtype),
                          {static_cast<unsigned>(std::min(workspace.list.count, call.device.sm_count)),
                           static_cast<unsigned>(shape.threads()), shape.shared_bytes()},
                          call.context, parameters);
            });
}

}  // namespace ridgeline::ops::attention::sm90::backward
