#include "ops/attention/sm80/launch.h"

#include <optional>

#include "ops/attention/sm80/parameters.h"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::attention::sm80 {
namespace {

bool can_address(const Heads& tensor, const Extents& /*extents*/, bool /*packed*/) { return tensor.has_vectors_of(16); }

CacheLayout layout_of(const Heads& cache, int dim) {
  if (dim % kVectorColumns != 0 || !cache.has_vectors_of(kVectorColumns * size_of(cache.dtype)))
    return CacheLayout::elements;
  return is_fp8(cache.dtype) ? CacheLayout::fp8_vectors : CacheLayout::vectors;
}

// Hopper's fp8 tensor cores are reached only by wgmma.
bool has_fp8_mma(const DeviceFacts& device) {
  return device.compute_capability == 89 || device.compute_capability > 90;
}

template <class Tile>
gpu::LaunchShape shape_of(const Tile& tile, std::int64_t entries) {
  return {static_cast<unsigned>(entries), static_cast<unsigned>(tile.threads()), shared_bytes(tile)};
}

}  // namespace

std::string name_of(const ForwardTile& tile) {
  return concat("sm80_", tile.fp8 ? "fp8_" : "", tile.general ? "general_" : "", tile.queries(), 'x', tile.keys, 'x',
                tile.dim);
}
std::string name_of(const BackwardTile& tile) {
  return concat("sm80_", tile.general ? "general_" : "", tile.queries, 'x', tile.keys(), 'x', tile.dim);
}

Objection why_not_forward(const Problem& problem, std::size_t tile, const DeviceFacts& device) {
  const ForwardTile& shape = kForwardTiles[tile];
  if (problem.widest_dim() > shape.dim) return cannot("its tile's dim is smaller");
  if (const Objection objection = why_not_tiled(problem, shape.tiling())) return objection;
  if (problem.pages.present() && !shape.general) return cannot("it takes no pages");
  if (shape.fp8) {
    if (problem.dim % 16 != 0) return cannot("it takes dims that are multiples of 16");
    if (problem.sequences.keys.length == 0) return cannot("it needs at least one key");
    if (!has_fp8_mma(device)) return slower("this card's mma.sync has no fp8");
  }
  if (shape.general && !problem.modifiers.any() && !problem.pages.present()) return slower("the scores are plain");
  if (shape.dim > 64 && problem.widest_dim() <= shape.dim / 2) return slower("a narrower tile holds the dim");
  if (shape.blocks * (shared_bytes(shape) + kReservedSharedBytes) > device.shared_bytes_per_sm)
    return slower("an SM would hold one block, whose softmax nothing hides");
  return {};
}

void run_forward(Problem problem, std::size_t tile, const Call& call) {
  const ForwardTile& shape = kForwardTiles[tile];
  TileOrder order = tile_order(problem, shape.tiling());
  if (order.count() == 0) return;
  order.section_tiles = kSectionTiles * shape.blocks;

  const DType dtype = shape.fp8 ? problem.q.dtype : problem.out.dtype;
  AlignedCopies copies(call.context, problem.sequences.packed(), can_address);
  copies.for_forward(problem, dtype);
  const ListedSteps steps(problem, shape.tiling().of_mask(), call.context);
  std::optional<TransposedValues> transposed;
  if (shape.fp8) problem.v = transposed.emplace(problem, shape.dim, call.context).heads();
  gpu::launch(forward_instance(tile, dtype), shape_of(shape, order.count()), call.context,
              {problem, order, steps.lists(), layout_of(problem.k, problem.dim), layout_of(problem.v, problem.v_dim)});
  copies.write_outputs_back();
}

void run_backward(const BackwardProblem& problem, std::size_t tile, const Call& call) {
  const BackwardTile& shape = kBackwardTiles[tile];
  run_tiled(problem, shape.tiling(), can_address, call.context,
            [&](const BackwardProblem& aligned, const Workspace& workspace) {
              gpu::launch(backward_instance(tile, aligned.q.dtype), shape_of(shape, workspace.list.count), call.context,
                          {aligned, workspace, Divisor(aligned.group())});
            });
}

}  // namespace ridgeline::ops::attention::sm80
