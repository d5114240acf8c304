#include "ops/moe/sm90/launch.h"

#include "runtime/cuda/launch.h"
#include "runtime/cuda/tensor_map.h"

namespace ridgeline::ops::moe::sm90 {
namespace {

// A box has, for each warp, the first rows of its 8 pairs and then their second rows.
CUtensorMap map_of(const Matrices& weights) {
  if (weights.encoding != Encoding::bf16 && weights.encoding != Encoding::e4m3) return {};
  const std::int64_t row = weights.columns;
  const std::int64_t next_pair = row * weights.row_of(1, 0);
  const std::int64_t warps =
      (std::int64_t{weights.experts - 1} * weights.rows / weights.row_of(8, 0)) + (weights.pairs() / 8);
  return gpu::swizzled_map({.data = weights.data,
                            .element_bytes = weights.encoding == Encoding::bf16 ? 2 : 1,
                            .extents = {row, 8, 2, warps},
                            .outer_strides = {next_pair, row * weights.row_of(0, 1), 8 * next_pair}},
                           {8, 2, kTilePairs / 8});
}

void launch(const Gemm& gemm, Form form, const Plan& plan, const Call& call) {
  const Matrices& weights = gemm.weights;
  const int blocks = form == Form::transposed ? 1 : blocks_per_sm(weights.encoding, plan.tile_rows);
  const int clusters =
      std::min(plan.tiles * pair_tiles_of(weights.tiles()), blocks * (call.device.sm_count / kPairBlocks));
  const Parameters parameters{map_of(weights), gemm, pipeline_bytes(blocks, call.device)};
  gpu::launch(instance_for(weights.encoding, form, blocks),
              {.grid = static_cast<unsigned>(kPairBlocks * clusters),
               .block = kThreads,
               .shared_bytes = parameters.pipeline_bytes,
               .cluster = kPairBlocks},
              call.context, parameters);
}

}  // namespace

void multiply(const Gemm& gemm, const Plan& plan, const Call& call) {
  launch(gemm, gemm.weights.blocks.data == nullptr ? Form::plain : Form::block_scaled, plan, call);
}

void multiply_transposed(const Gemm& gemm, const Plan& plan, const Call& call) {
  launch(gemm, Form::transposed, plan, call);
}

void run(const Problem& problem, const Call& call) { run_sorted(problem, call, most_tile_rows(problem), multiply); }

}  // namespace ridgeline::ops::moe::sm90
