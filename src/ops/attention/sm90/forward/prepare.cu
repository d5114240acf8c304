#include "kernel/launch_order.cuh"
#include "ops/attention/sm90/forward/parameters.h"
#include "runtime/cuda/launch.h"

namespace ridgeline::ops::attention::sm90::forward {
namespace {

constexpr int kThreads = 256;

struct ListParameters {
  Problem problem;
  ForwardTiling tiling;
  TileOrder order;
  WorkTileList<WorkTile> list;
};

__global__ void __launch_bounds__(kThreads)
    attention_list_work_tiles(const __grid_constant__ ListParameters parameters) {
  gpu::wait_for_previous_kernel();
  gpu::let_next_kernel_start();
  parameters.list.write(parameters.order, [&](const TileOrder::Entry& entry) {
    return listed_work_tile(parameters.problem, parameters.tiling, entry);
  });
}

}  // namespace

void list_work_tiles(const Problem& problem, const Tile& tile, const WorkTileList<WorkTile>& list,
                     const Context& context) {
  gpu::launch(attention_list_work_tiles, {static_cast<unsigned>(ceil_div(list.count, kThreads)), kThreads}, context,
              {problem, tile.tiling(), tile_order(problem, tile.tiling()), list});
}

}  // namespace ridgeline::ops::attention::sm90::forward
